import optuna
import pytest
from optuna.trial import TrialState

import xbo_plugins as xbo
from tests.plugins.optuna.studies import (
    create_study,
    get_library_records,
    quadratic,
    two_objectives,
)
from xbo_adapters.errors import OptionError, SourceError
from xbo_adapters.trial import VERIFICATION_TAG
from xbo_plugins.integration import verification
from xbo_plugins.optuna import narrow, verify

SETTINGS = verification.VERIFICATION_SETTINGS


@pytest.fixture
def disable_early_stopping(monkeypatch):
    monkeypatch.setattr(verification, "meets_error_target", lambda trust: False)


def get_verification_trials(study):
    return [trial for trial in study.trials if trial.user_attrs.get(VERIFICATION_TAG)]


def create_storage(storage_type, directory):
    if storage_type == "journal":
        backend = optuna.storages.journal.JournalFileBackend(str(directory / "log"))
        return optuna.storages.JournalStorage(backend)
    return f"sqlite:///{directory}/db" if storage_type == "sqlite" else None


@pytest.mark.parametrize("storage_type", ["memory", "sqlite", "journal"])
def test_verify_runs_suggestions_as_tagged_trials(storage_type, tmp_path, disable_early_stopping):
    study = create_study(trial_count=12, storage=create_storage(storage_type, tmp_path))
    before = xbo.Explainer(study)
    result = verify(study, quadratic, n_trials=6)
    assert [trial.state for trial in get_verification_trials(study)] == [TrialState.COMPLETE] * 6
    first_batch = before.suggest(min(SETTINGS.batch_size, 6))
    assert [trial.params for trial in get_verification_trials(study)][
        : len(first_batch)
    ] == first_batch
    assert result == xbo.explain(study)
    assert result.baseline.config == before.baseline.config


def test_verify_stops_at_error_target():
    study = create_study(trial_count=20)
    result = verify(study, quadratic, n_trials=60)
    assert len(get_verification_trials(study)) < 60
    assert result.trust.level == "good"
    expected = {"x": 0.64, "y": 0.09, "idle": 0}
    assert result.tunability.shapley_values == pytest.approx(expected, abs=0.04)


def test_verify_leaves_waiting_trials_and_pruner_unchanged(disable_early_stopping):
    def prunable_objective(trial):
        value = quadratic(trial)
        trial.report(value, 0)
        if trial.should_prune():
            raise optuna.TrialPruned
        return value

    pruner = optuna.pruners.ThresholdPruner(upper=-1)
    study = create_study(trial_count=12, pruner=pruner)
    study.enqueue_trial({"x": 0.123})
    verify(study, prunable_objective, n_trials=3)
    assert [trial.state for trial in get_verification_trials(study)] == [TrialState.COMPLETE] * 3
    assert study.pruner is pruner
    assert study.ask().suggest_float("x", 0, 1) == 0.123


def test_verify_keeps_enqueued_baseline(disable_early_stopping):
    study = create_study()
    study.enqueue_trial(start := {"x": 0.9, "y": 0.2, "idle": 0.3})
    study.optimize(quadratic, n_trials=12)
    assert verify(study, quadratic, n_trials=2).baseline.config == pytest.approx(start)


def test_verify_tolerates_failures_and_stops_after_consecutive_ones(disable_early_stopping, caplog):
    def flaky_objective(trial):
        value = quadratic(trial)
        return [value, float("nan")][trial.number % 2] if trial.number % 3 else 1 / 0

    study = create_study(trial_count=12)
    assert verify(study, flaky_objective, n_trials=6).counts == {"complete": 14, "failed": 4}
    verify(study, lambda trial: 1 / 0, n_trials=100)
    assert len(get_verification_trials(study)) == 6 + SETTINGS.batch_size
    assert "consecutive failed trials" in get_library_records(caplog)[0].getMessage()


def test_keyboard_interrupt_keeps_finished_trials_and_enqueues_nothing(disable_early_stopping):
    def interrupted_objective(trial):
        if trial.number == 14:
            raise KeyboardInterrupt
        return quadratic(trial)

    study = create_study(trial_count=12)
    with pytest.raises(KeyboardInterrupt):
        verify(study, interrupted_objective)
    assert [trial.state.name for trial in get_verification_trials(study)] == [
        "COMPLETE",
        "COMPLETE",
        "FAIL",
    ]
    assert len(study.trials) == 15


def test_verify_handles_conditions_and_exhausted_grid(disable_early_stopping):
    def conditional_objective(trial):
        if trial.suggest_categorical("model", ["a", None]) == "a":
            return trial.suggest_int("depth", 1, 4)
        return 2 * trial.suggest_float("rate", 0, 1, step=0.25)

    grid = {"model": ["a", None], "depth": [1, 4], "rate": [0.0, 1.0]}
    study = create_study(
        conditional_objective, 99, sampler=optuna.samplers.GridSampler(grid, seed=0)
    )
    verify(study, conditional_objective)
    assert sorted(t.value for t in get_verification_trials(study)) == [0.5, 1.0, 1.5, 2, 3]


def test_metric_option_selects_objective(disable_early_stopping):
    study = create_study(two_objectives, 12, directions=["minimize", "maximize"])
    assert verify(study, two_objectives, 2, metric=1) == xbo.explain(study, objective=1)


@pytest.mark.parametrize(
    "invalid_options",
    [
        {"n_trials": -1},
        {"n_trials": 2.5},
        {"baseline": {"z": 1}},
        {"objective": "loss"},
        {"objective": lambda: 0},
    ],
)
def test_invalid_options_run_no_trial(invalid_options):
    study = create_study(trial_count=6)
    with pytest.raises(OptionError):
        verify(study, **{"objective": quadratic} | invalid_options)
    assert len(study.trials) == 6


def test_verify_requires_live_study():
    with pytest.raises(SourceError, match="load_study"):
        verify("study.db", quadratic)


def test_verify_stops_after_first_trial_that_optuna_rejects(disable_early_stopping):
    def suggest_choice(trial, choices="ab"):
        return quadratic(trial) + len(trial.suggest_categorical("kind", list(choices)))

    study = create_study(suggest_choice, 12)
    with pytest.raises(verification.TrialSetupError, match="dynamic value space"):
        verify(study, lambda trial: suggest_choice(trial, "abc"))
    assert len(study.trials) == 13


@pytest.mark.filterwarnings("error:.*out of range")
def test_verify_and_explanation_respect_dependent_range(disable_early_stopping):
    def objective(trial):
        first = trial.suggest_float("first", 0, 1)
        return -(first**0.5) - 2 * trial.suggest_float("second", 0, 1 - first) ** 0.5

    study = create_study(objective, 30)
    explanation = verify(study, objective, 8)
    configs = [*(trial.params for trial in study.trials), *xbo.Explainer(study).suggest(8)]
    configs += [{name: r.ranges[name][1] for name in r.ranges} for r in explanation.rules]
    assert len(get_verification_trials(study)) == 8 and explanation.rules
    assert all(config["first"] + config["second"] <= 1 + 1e-9 for config in configs)
    # The optimum is -√5, at (0.2, 0.8); without the dependence it would be -3.
    best_value = explanation.baseline.value - explanation.tunability.total
    assert best_value == pytest.approx(-(5**0.5), abs=0.03)


def test_verify_respects_shrunk_range_without_repeating_trials(disable_early_stopping):
    def shrunk_objective(trial):
        x = trial.suggest_float("x", 0.4, 0.6, step=0.1)
        return x + trial.suggest_float("y", 0, 1) + 0 * trial.suggest_float("idle", 0, 1)

    study = create_study(trial_count=12)
    verify(study, shrunk_objective, 12)
    configs = [tuple(trial.params.values()) for trial in get_verification_trials(study)]
    assert {config[0] for config in configs} <= {0.4, 0.5, 0.6}
    assert len(set(configs[SETTINGS.batch_size :])) == 12 - SETTINGS.batch_size


@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
def test_verify_respects_nested_fixed_values_and_limits(disable_early_stopping):
    rule = xbo.Explainer(source := create_study(trial_count=30)).rules()[0]
    study = narrow(source, rule)
    study.enqueue_trial({"x": 1.0})  # Widens the explained range beyond the rule.
    study.optimize(quadratic, 12)
    study.sampler = optuna.samplers.PartialFixedSampler({"idle": 0.25}, study.sampler)
    verify(study, quadratic, 6)
    added = [trial.params for trial in get_verification_trials(study)]
    assert len({tuple(params.values()) for params in added}) == 6
    assert all(rule.contains(params) and params["idle"] == 0.25 for params in added)
