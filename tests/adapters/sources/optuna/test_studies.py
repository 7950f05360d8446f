import copy
import math

import numpy as np
import optuna
import pytest
from ConfigSpace import ConfigurationSpace, Float

from xbo_adapters.errors import OptionError, SourceError
from xbo_adapters.sources import load
from xbo_adapters.trial import VERIFICATION_TAG

pytestmark = pytest.mark.filterwarnings(
    "ignore:::optuna", "ignore:.*(experimental|deprecated|out of range)"
)


def suggest_x(trial):
    return trial.suggest_float("x", 0, 1)


def test_load_keeps_scales_steps_and_constants(run_search):
    def objective(trial):
        trial.suggest_int("batch", 16, 130, step=16)
        trial.suggest_int("width", 4, 512, log=True)
        trial.suggest_float("dropout", 0, 0.5, step=0.1)
        trial.suggest_float("flat", 2.5, 2.5)
        trial.suggest_int("one", 3, 3)
        trial.suggest_categorical("only", ["adam"])
        return trial.suggest_float("lr", 1e-5, 0.1, log=True)

    study = run_search(objective, study_name="named")
    run = load(study)
    space = run.space
    assert (run.framework, run.name, run.notes, run.defaults) == ("optuna", "named", (), {})
    assert (space["batch"].upper, space["batch"].meta) == (128, {"step": 16})
    assert space["dropout"].meta == {"step": 0.1}
    assert space["lr"].log and space["width"].log
    players = {run.encoding.names[column] for column in run.encoding.players}
    assert players == {"batch", "width", "dropout", "lr"}
    assert (run.best.config, run.best.value) == (study.best_params, study.best_value)


def test_load_keeps_range_below_configspace_precision(run_search):
    study = run_search(lambda trial: trial.suggest_float("farads", 1.5e-18, 1e-14, log=True))
    run = load(study)
    assert (run.space["farads"].lower, run.space["farads"].upper) == (1.5e-18, 1e-14)
    assert run.best.config == study.best_params


def test_domain_covers_changed_ranges_and_enqueued_values(run_search):
    def objective(trial):
        return trial.suggest_float("x", *((20, 100) if trial.number < 30 else (30, 120)))

    run = load(run_search(objective, 60, enqueue=[{"x": 150.0}]))
    assert (run.space["x"].lower, run.space["x"].upper) == (20, 150)
    assert run.counts == {"complete": 60}
    assert run.trials["x"].iloc[0] == 150
    assert "x (20 to 150)" in run.notes[0]


@pytest.mark.parametrize(
    ("steps", "enqueued", "expected"),
    [((0.2, 0.3), 0.6, 0.1), ((0.1, 0.1), 0.25, 0.05), ((0.1, 0.1), math.pi / 10, None)],
)
def test_merged_step_covers_every_value(run_search, steps, enqueued, expected):
    def objective(trial):
        return trial.suggest_float("x", 0, 1.2, step=steps[trial.number > 10])

    run = load(run_search(objective, enqueue=[{"x": enqueued}]))
    assert run.encoding.axes[0].step == expected
    assert run.encoding.contains(run.vectors).all()


def test_load_preserves_choice_values(run_search):
    mixed_choices = [None, True, 2, 0.5, "2", "<script>", "=SUM(A1)", "a|b", "学習率", (1, 2)]

    def objective(trial):
        trial.suggest_categorical("level", [f"c{index}" for index in range(50)])
        return mixed_choices.index(trial.suggest_categorical("学習率 <b>", mixed_choices))

    study = run_search(objective, 60)
    run = load(study)
    assert len(run.space["level"].choices) == 50
    sampled_values = [trial.params["学習率 <b>"] for trial in study.trials]
    assert list(map(repr, run.trials["学習率 <b>"])) == list(map(repr, sampled_values))
    assert run.best.config["学習率 <b>"] is None


def test_load_counts_every_trial_status(run_search):
    def objective(trial):
        x = suggest_x(trial)
        if trial.number == 0:
            trial.report(-5.0, 0)
            raise optuna.TrialPruned
        if trial.number == 1:
            raise RuntimeError
        return {2: math.nan, 3: math.inf, 4: -math.inf, 5: 1e90}.get(trial.number, x)

    study = run_search(objective)
    study.ask()
    study.enqueue_trial({"x": 0.5})
    run = load(study)
    expected = {"complete": 24, "pruned": 1, "failed": 2, "running": 2, "non-finite": 2}
    assert run.counts == expected | {"diverged": 1}
    assert run.best.value == min(trial.value for trial in study.trials[6:30])


def test_load_uses_metric_names(run_search):
    study = run_search(
        lambda trial: (suggest_x(trial), trial.suggest_float("y", 0, 1)),
        directions=["maximize", "minimize"],
    )
    assert load(study, objective=1).objective == "values_1"
    study.set_metric_names(["accuracy", "latency"])
    first, second = load(study), load(study, objective="latency")
    assert (first.objective, first.direction) == ("accuracy", "maximize")
    assert first.best.value == max(trial.params["x"] for trial in study.trials)
    assert (second.direction, second.best.value) == ("minimize", second.best.config["y"])


def test_best_trial_satisfies_constraints():
    sampler = optuna.samplers.TPESampler(seed=0, constraints_func=lambda t: [0.5 - t.params["x"]])
    study = optuna.create_study(sampler=sampler)
    study.optimize(suggest_x, 20)
    sampled_values = np.array([trial.value for trial in study.trials])
    run = load(study)
    assert run.best.value == sampled_values[sampled_values >= 0.5].min()
    assert run.counts["infeasible"] == (sampled_values < 0.5).sum()


@pytest.mark.skipif(not hasattr(optuna.Trial, "set_constraint"), reason="New in Optuna 5")
def test_best_trial_satisfies_named_constraints(run_search):
    def objective(trial):
        trial.set_constraint("floor", 0.5 - suggest_x(trial))
        return suggest_x(trial)

    study = run_search(objective)
    assert load(study).best.value == study.best_value >= 0.5


def test_defaults_are_enqueued_params_of_first_trial(run_search):
    def objective(trial):
        return suggest_x(trial) + trial.suggest_int("n", 1, 9)

    run = load(run_search(objective, enqueue=[{"n": 4, "never_asked": 1}, {"x": 0.5}]))
    assert run.defaults == {"n": 4}
    assert "trial 0" in run.defaults_origin


def test_load_marks_verification_trials(run_search):
    study = run_search(suggest_x, 3)
    study.enqueue_trial({"x": 0.5}, user_attrs={VERIFICATION_TAG: True})
    study.optimize(suggest_x, 1)
    assert [trial.verification for trial in load(study).records] == [False, False, False, True]


def test_space_option_replaces_inferred_space(run_search):
    study = run_search(suggest_x)
    wider_space = ConfigurationSpace({"x": Float("x", (-1, 2), default=0.25)})
    run = load(study, space=wider_space)
    assert run.space is wider_space
    assert run.defaults == {"x": 0.25}
    for ranges, message in [
        ({"x": (0.4, 0.6)}, "'x' cannot be"),
        ({"y": (0.0, 1.0)}, "have x, which space= lacks"),
        ({"x": (0.0, 1.0), "y": (0.0, 1.0)}, "No trial has y"),
    ]:
        with pytest.raises(OptionError, match=message):
            load(study, space=ConfigurationSpace(ranges))


def test_load_does_not_modify_study(run_search):
    study = run_search(suggest_x, enqueue=[{"x": 0.5}])
    before = copy.deepcopy(study)
    load(study).records[0].config["x"] = 7
    assert study.trials == before.trials
    assert study.ask().suggest_float("x", 0, 1) == before.ask().suggest_float("x", 0, 1)


def test_best_raises_without_completed_trials():
    with pytest.raises(SourceError, match="no completed trial"):
        _ = load(optuna.create_study()).best


def test_load_treats_infinite_param_as_missing(run_search):
    def objective(trial):
        trial.suggest_int("seed", 0, 2**63 - 1)
        return min(trial.suggest_float("clip", 0, 1), 0.5)

    run = load(run_search(objective, enqueue=[{"clip": math.inf}]))
    assert run.counts == {"complete": 30}
    assert run.trials["clip"].isna().tolist() == [True] + [False] * 29
    assert "no value for clip" in run.notes[-1]
