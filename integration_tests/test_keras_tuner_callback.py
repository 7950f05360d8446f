"""`attach` and `verify` on real Keras Tuner searches."""

import random
import shutil

import keras
import keras_tuner as kt
import pytest

import xbo_plugins as xbo
from integration_tests.keras_searches import FunctionTuner
from tests.plugins.optuna.studies import drop_history, get_history_trial_counts, get_library_records
from xbo_adapters.errors import OptionError, SourceError
from xbo_adapters.trial import VERIFICATION_TAG
from xbo_plugins.explainer import objectives
from xbo_plugins.integration import verification
from xbo_plugins.integration.verification import TrialSetupError
from xbo_plugins.keras_tuner import attach, logged, verify

SCORE = kt.Objective("score", "min")


def quadratic(hp):
    x, y = hp.Float("x", 0, 1), hp.Float("y", 0, 1)
    hp.Boolean("deep")
    depth = hp.Int("depth", 1, 4, parent_name="deep", parent_values=[True]) or 0
    return 4 * (x - 0.1) ** 2 + (y - 0.8) ** 2 + 0.01 * depth


def create_tuner(directory, trial_count=20, function=quadratic, oracle=None, **settings):
    oracle = oracle or kt.oracles.RandomSearchOracle(SCORE, trial_count, seed=1, **settings)
    oracle.verbose = 0
    return FunctionTuner(oracle, function, str(directory), "project")


def run_tuner(tuner):
    tuner.search()
    return tuner


def get_verification_trials(tuner):
    return [t for t in tuner.oracle.trials.values() if str(t.message).startswith(VERIFICATION_TAG)]


@pytest.fixture
def unreachable_error_target(monkeypatch):
    monkeypatch.setattr(verification, "meets_error_target", lambda trust: False)


def test_attach_logs_to_project_and_extends_history_on_resume(tmp_path, caplog):
    attach(tuner := create_tuner(tmp_path, 12), every=8)
    tuner.search()
    assert get_history_trial_counts(logged(tuner)) == [8, 12]
    callback = attach(resumed := create_tuner(tmp_path, 20), every=8)
    resumed.search()
    assert get_history_trial_counts(callback.latest) == [8, 12, 16, 20]
    assert logged(tmp_path) == logged(tmp_path / "project") == callback.latest
    assert drop_history(callback.latest) == xbo.explain(resumed)
    assert callback.latest.tunability == xbo.explain(tmp_path).tunability
    files = {file.name for file in (tmp_path / "project/xbo").iterdir()}
    assert files == {"explanation.json", "report.html"}
    assert not get_library_records(caplog)


def test_attach_preserves_seeded_bayesian_search(tmp_path):
    def run_seeded_search(name, is_attached):
        random.seed(0)
        oracle = kt.oracles.BayesianOptimizationOracle(SCORE, 10, num_initial_points=7, seed=1)
        tuner = create_tuner(
            tmp_path / name, function=lambda hp: quadratic(hp) + random.random(), oracle=oracle
        )
        if is_attached:
            attach(tuner, every=3)
        return [
            (t.hyperparameters.values, t.score) for t in run_tuner(tuner).oracle.trials.values()
        ]

    assert run_seeded_search("with", True) == run_seeded_search("without", False)
    assert get_history_trial_counts(logged(tmp_path / "with")) == [3, 6, 9, 10]


def test_attach_again_replaces_options(tmp_path):
    tuner = create_tuner(tmp_path, 6)
    first, second = attach(tuner, every=2), attach(tuner, every=5)
    tuner.search()
    assert (first.latest, get_history_trial_counts(second.latest)) == (None, [5, 6])


def test_attach_logs_errors_once_and_propagates_interrupt(tmp_path, caplog, monkeypatch):
    attach(tuner := create_tuner(tmp_path / "error", 8), every=2, baseline={"mistyped": 1})
    assert len(run_tuner(tuner).oracle.trials) == 8
    assert len(get_library_records(caplog)) == 1
    with pytest.raises(SourceError, match="No explanation"):
        logged(tuner)

    def interrupt(*_):
        raise KeyboardInterrupt

    callback = attach(tuner := create_tuner(tmp_path / "interrupt", 8), every=3)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(objectives, "fit_objectives", interrupt)
        tuner.search()
    assert len(run_tuner(tuner).oracle.trials) == 8
    assert get_history_trial_counts(callback.latest) == [6, 8]


def test_attach_and_verify_reject_invalid_arguments(tmp_path):
    tuner = create_tuner(tmp_path)
    with pytest.raises(OptionError, match="every"):
        attach(tuner, every=-1)
    for call in (attach, verify):
        with pytest.raises(SourceError, match="tuner"):
            call(tuner.oracle)


def test_verify_exceeds_max_trials_and_saves(tmp_path, unreachable_error_target):
    tuner = run_tuner(create_tuner(tmp_path, 15))
    before = xbo.Explainer(tuner, baseline={"x": 0.9})
    result = verify(tuner, n_trials=5, baseline={"x": 0.9})
    assert [trial.status for trial in get_verification_trials(tuner)] == ["COMPLETED"] * 5
    assert (
        get_verification_trials(tuner)[0].hyperparameters.values
        == before.suggest(verification.VERIFICATION_SETTINGS.batch_size)[0]
    )
    assert result == xbo.explain(tuner, baseline={"x": 0.9})
    assert result.baseline.config == before.baseline.config
    assert xbo.load(tmp_path).trials["verification"].sum() == 5
    assert len(run_tuner(tuner).oracle.trials) == 20


def test_verify_does_not_retry_failures_or_block_later_search(tmp_path, unreachable_error_target):
    tuner = run_tuner(create_tuner(tmp_path, 10, max_retries_per_trial=2))
    outcomes = iter([lambda: 1 / 0, lambda: float("nan")] * 2)
    tuner.run_trial = lambda trial: next(outcomes)()
    assert verify(tuner, n_trials=4).counts == {"complete": 10, "failed": 4}
    assert "ZeroDivisionError" in get_verification_trials(tuner)[0].message
    assert tuner.oracle.max_retries_per_trial == 2
    assert xbo.load(run_tuner(create_tuner(tmp_path, 16))).counts == {"complete": 16, "failed": 4}


def test_verify_interrupt_discards_only_its_running_trial(tmp_path, unreachable_error_target):
    tuner = run_tuner(create_tuner(tmp_path, 10))
    tuner.oracle.max_trials = 11
    running_trial = tuner.oracle.create_trial(tuner.tuner_id)

    def run_until_interrupt(trial):
        if len(get_verification_trials(tuner)) == 3:
            raise KeyboardInterrupt
        return quadratic(trial.hyperparameters)

    tuner.run_trial = run_until_interrupt
    with pytest.raises(KeyboardInterrupt):
        verify(tuner)
    assert xbo.load(tmp_path).counts == xbo.load(tuner).counts == {"complete": 12, "running": 1}
    resumed = run_tuner(create_tuner(tmp_path, 11))
    assert resumed.oracle.trials[running_trial.trial_id].status == "COMPLETED"
    assert xbo.load(resumed).counts == {"complete": 13}


def test_verify_lets_grid_search_continue(tmp_path, unreachable_error_target):
    def sum_grid_values(hp):
        return hp.Int("a", 0, 4) + 2 * hp.Int("b", 0, 4)

    tuner = run_tuner(
        create_tuner(
            tmp_path, function=sum_grid_values, oracle=kt.oracles.GridSearchOracle(SCORE, 8)
        )
    )
    verify(tuner, n_trials=2)
    tuner.oracle.max_trials = 12
    assert len(run_tuner(tuner).oracle.trials) == 12 + 2


def test_verify_trains_hyperband_from_scratch_with_search_arguments(
    tmp_path, unreachable_error_target
):
    fit_calls = []

    class Model(kt.HyperModel):
        def build(self, hp):
            return quadratic(hp)

    class Hyperband(kt.Hyperband):
        def _build_and_fit_model(self, trial, data, *, epochs, initial_epoch, **_):
            fit_calls.append((data, initial_epoch, epochs))
            return quadratic(trial.hyperparameters) + 1 / epochs

    tuner = Hyperband(Model(), SCORE, max_epochs=9, seed=1, directory=str(tmp_path))
    callback = attach(tuner)
    tuner.search("data", verbose=0)
    budget, fit_calls[:] = callback.latest.budget, []
    result = verify(tuner, "data", verbose=0, n_trials=3)
    assert fit_calls == [("data", 0, budget)] * 3
    assert drop_history(callback.latest) == result == xbo.explain(tuner)


def test_verify_keeps_files_after_trial_directories_were_deleted(
    tmp_path, unreachable_error_target
):
    run_tuner(create_tuner(tmp_path, 14))
    for trial_id in ("03", "07"):
        shutil.rmtree(tmp_path / f"project/trial_{trial_id}")
    expected = {path: path.read_bytes() for path in tmp_path.glob("project/trial_*/*")}
    assert verify(create_tuner(tmp_path, 14), n_trials=2).counts == {"complete": 14}
    assert {path: path.read_bytes() for path in expected} == expected


def test_verify_restores_saved_trials_to_reloaded_tuner(tmp_path, unreachable_error_target):
    verify(tuner := run_tuner(create_tuner(tmp_path, 12)), n_trials=2)
    reloaded = create_tuner(tmp_path, 15)
    verify(reloaded, n_trials=0)
    assert reloaded.remaining_trials == 3
    assert [trial.trial_id for trial in reloaded.oracle.get_best_trials(14)] == [
        trial.trial_id for trial in tuner.oracle.get_best_trials(14)
    ]


def test_verify_adds_no_trial_if_search_arguments_are_missing(tmp_path, unreachable_error_target):
    class DataTuner(FunctionTuner):
        def run_trial(self, trial, data):
            return super().run_trial(trial)

    def build_model(hp):
        quadratic(hp)
        model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        return model

    oracle = run_tuner(create_tuner(tmp_path, 12)).oracle
    for tuner, message in (
        (DataTuner(oracle, quadratic, tmp_path, "project"), "missing 1 required.*'data'"),
        (kt.Tuner(oracle, build_model, directory=tmp_path, project_name="project"), "no data"),
    ):
        with pytest.raises(TrialSetupError, match=message):
            verify(tuner)
        assert len(oracle.trials) == len(list(tmp_path.glob("project/trial_*"))) == 12
