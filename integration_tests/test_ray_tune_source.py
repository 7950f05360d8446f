"""The Ray Tune source, on searches that Ray's own schedulers and stoppers ended."""

import math
import shutil
from pathlib import Path

import numpy as np
import pytest

import xbo_plugins as xbo
from integration_tests.processes import make_script_arguments, run_process
from integration_tests.ray_searches import run_search, start_ray
from xbo_adapters.errors import OptionError, SourceError

pytestmark = pytest.mark.filterwarnings("ignore")

EPOCH_COUNT = 9


def compute_loss(config, epoch):
    """The final loss, times a factor that decays to 1."""
    optimizer = config["optimizer"]
    final = 1 + (math.log10(optimizer["lr"]) + 2) ** 2 + optimizer["decay"]
    return final * (1 + 1 / epoch - 1 / EPOCH_COUNT)


def train(config):
    from ray import tune

    for epoch in range(1, EPOCH_COUNT + 1):
        loss = compute_loss(config, epoch)
        tune.report({"loss": loss, "validation": {"accuracy": np.float32(1 / loss)}})


@pytest.fixture(scope="module")
def searches(tmp_path_factory):
    """Return the results of each search by name."""
    with start_ray() as tune:
        space = {
            "optimizer": {"lr": tune.loguniform(1e-4, 1), "decay": tune.uniform(0, 1)},
            "activation": tune.choice([lambda x: x, lambda x: -x]),
            "constant": object(),
        }
        schedulers = tune.schedulers
        options = {
            "asha": {"scheduler": schedulers.ASHAScheduler(reduction_factor=3), "num_samples": 40},
            "target": {"stop": {"validation/accuracy": 0.3}, "num_samples": 6},
            "plateau": {
                "stop": tune.stopper.TrialPlateauStopper("loss", 0.05, 2, 2),
                "num_samples": 6,
            },
        }
        return {
            name: run_search(
                train, space, tmp_path_factory.mktemp(name), metric="loss", mode="min", **keywords
            )
            for name, keywords in options.items()
        }


def test_load_marks_trials_that_asha_stopped_as_pruned(searches):
    run = xbo.load(searches["asha"])
    expected = {
        result.metrics["trial_id"]: tuple(enumerate(result.metrics_dataframe["loss"], 1))
        for result in searches["asha"]
    }
    assert {trial.id: trial.intermediate_values for trial in run.records} == expected
    for trial in run.records:
        assert trial.status == ("complete" if len(expected[trial.id]) == EPOCH_COUNT else "pruned")
    assert run.counts["pruned"] > run.counts["complete"]
    assert (run.objective, run.direction) == ("loss", "minimize")
    assert run.best.value == searches["asha"].get_best_result().metrics["loss"]
    assert set(run.space) == {"optimizer/lr", "optimizer/decay", "activation"}
    assert len(run.space["activation"].choices) == 2


def test_explain_finds_gains_at_the_last_epoch_of_an_asha_search(searches):
    baseline = {"optimizer/lr": 10**-3.5, "optimizer/decay": 0.9}
    gains = xbo.explain(searches["asha"], baseline=baseline).tunability.shapley_values
    expected = {"optimizer/lr": 2.25, "optimizer/decay": 0.9, "activation": 0}
    assert gains == pytest.approx(expected, abs=0.2)


@pytest.mark.parametrize("name", ["target", "plateau"])
def test_load_counts_trials_that_a_stopper_ended_as_complete(searches, name):
    assert len({result.metrics["training_iteration"] for result in searches[name]}) > 1
    assert xbo.load(searches[name]).counts == {"complete": 6}


def test_load_selects_another_metric_or_the_duration(searches):
    results = searches["asha"]
    run = xbo.load(results, objective="validation/accuracy", direction="maximize")
    assert run.best.value == pytest.approx(1 / xbo.load(results).best.value)
    assert run.counts == xbo.load(results).counts
    seconds = [
        r.metrics["time_total_s"] for r in results if len(r.metrics_dataframe) == EPOCH_COUNT
    ]
    assert sorted(xbo.load(results, objective="duration").values) == sorted(seconds)
    with pytest.raises(OptionError, match="Omit direction"):
        xbo.load(results, direction="maximize")


def test_load_infers_the_same_statuses_without_the_state_file(searches, tmp_path):
    ignore = shutil.ignore_patterns("experiment_state-*", "*.pkl")
    shutil.copytree(searches["asha"].experiment_path, tmp_path / "copy", ignore=ignore)
    run = xbo.load(tmp_path / "copy", objective="loss", direction="minimize")
    expected = {trial.id: trial.status for trial in xbo.load(searches["asha"]).records}
    assert {trial.id: trial.status for trial in run.records} == expected


def test_load_reads_a_directory_without_importing_ray(searches, tmp_path):
    code = """
        import sys, xbo_plugins
        assert len(xbo_plugins.load(sys.argv[1], direction="minimize").records) == 40
        assert "ray" not in sys.modules
    """
    run_process([*make_script_arguments(code), searches["asha"].experiment_path], tmp_path)


def test_load_names_the_missing_directory_of_a_result_grid(searches, tmp_path):
    directory = Path(searches["target"].experiment_path)
    shutil.move(directory, tmp_path / "moved")
    try:
        with pytest.raises(SourceError, match="no longer exists"):
            xbo.load(searches["target"])
    finally:
        shutil.move(tmp_path / "moved", directory)
