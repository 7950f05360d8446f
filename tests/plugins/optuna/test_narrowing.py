import copy
import math
import pickle

import optuna
import pytest

import xbo_plugins as xbo
from xbo_adapters.errors import OptionError, SourceError, UnsupportedVersionError
from xbo_plugins.optuna.narrowing import narrow

optuna.logging.set_verbosity(optuna.logging.ERROR)


def objective(trial):
    loss = (math.log10(trial.suggest_float("lr", 1e-5, 1, log=True)) + 3) ** 2 / 5
    loss += (trial.suggest_int("units", 16, 512, step=16) / 512 - 0.5) ** 2 * 4
    loss += (trial.suggest_float("dropout", 0, 0.9, step=0.1) - 0.3) ** 2 * 3
    loss += trial.suggest_categorical("activation", ["relu", None, 3, "tanh"]) == "tanh"
    trial.suggest_float("idle", 0, 1)
    trial.suggest_int("fixed", 4, 4)
    if trial.suggest_categorical("clf", ["a", "b"]) == "a":
        return loss + 2 + trial.suggest_float("y", 0, 1)
    return loss + (trial.suggest_float("x", 0, 1) - 0.6) ** 2 * 3


def run_search(function=objective, trial_count=80, sampler=None, **options):
    sampler = sampler or optuna.samplers.TPESampler(seed=0)
    study = optuna.create_study(sampler=sampler, **options)
    study.optimize(function, n_trials=trial_count, catch=(ArithmeticError,))
    return study


@pytest.fixture(scope="module")
def study():
    return run_search()


@pytest.fixture(scope="module")
def rule(study):
    return xbo.Explainer(study).rules()[0]


def test_narrow_confines_unmodified_objective_to_best_rule(study, rule):
    before = copy.deepcopy(study.trials)
    narrowed = narrow(study)
    inside = [trial for trial in study.trials if rule.contains(trial.params)]
    assert [(t.params, t.value) for t in narrowed.trials] == [(t.params, t.value) for t in inside]
    assert narrowed.best_value == study.best_value

    narrowed.optimize(objective, n_trials=30)
    assert len(narrowed.trials) == len(inside) + 30
    assert rule.ranges["clf"] == {"b"} and "tanh" not in rule.ranges["activation"]
    assert all(rule.contains(trial.params) for trial in narrowed.trials)
    assert all(trial.params["units"] % 16 == 0 for trial in narrowed.trials)
    assert narrowed.best_value < study.best_value
    assert study.trials == before and study.user_attrs == {}


def test_narrow_applies_to_ask_and_tell_after_pickling(study, rule):
    narrowed = pickle.loads(pickle.dumps(narrow(study, rule)))
    full_range = optuna.distributions.FloatDistribution(1e-5, 1, log=True)
    for _ in range(5):
        trial = narrowed.ask({"lr": full_range})
        narrowed.tell(trial, objective(trial))
        assert rule.contains(trial.params)


def test_narrow_resumes_stored_study_without_modifying_source(study, rule, tmp_path):
    old, new = tmp_path / "old.db", f"sqlite:///{tmp_path / 'new.db'}"
    stored = optuna.create_study(storage=f"sqlite:///{old}", study_name="first")
    stored.add_trials(study.trials)
    content = old.read_bytes()
    for _ in range(2):
        narrow(old, storage=new).optimize(objective, n_trials=3)
    trials = optuna.load_study(study_name="first_narrowed", storage=new).trials
    assert len(trials) == rule.trials.count + 6
    assert all(rule.contains(trial.params) for trial in trials)
    assert old.read_bytes() == content
    with pytest.raises(OptionError, match="already contains"):
        narrow(old, rule, storage=f"sqlite:///{old}", study_name="first")
    assert len(stored.trials) == len(study.trials)


def test_narrow_lets_objective_widen_declared_bound():
    def monotonic_objective(trial, high=1.1):
        return -trial.suggest_float("x", 0, high) + (trial.suggest_float("y", 0, 1) - 0.5) ** 2

    study = run_search(monotonic_objective, 40)
    assert "x is best at its upper bound" in str(xbo.Explainer(study).rules()[0])
    narrowed = narrow(study)
    narrowed.optimize(lambda trial: monotonic_objective(trial, 2), n_trials=20)
    assert narrowed.best_params["x"] > 1.1
    assert min(trial.params["x"] for trial in narrowed.trials) > 0.7


@pytest.mark.filterwarnings("ignore")
def test_narrow_keeps_metric_names_and_list_choices():
    def two_objectives(trial):
        layers = trial.suggest_categorical("layers", [[8], [8, 8], [64, 8]])
        assert isinstance(layers, list)
        x = trial.suggest_float("x", 0, 1)
        return (x - 0.2) ** 2 + (layers == [8]), x

    sampler = optuna.samplers.RandomSampler(0)
    study = run_search(two_objectives, 50, sampler, directions=["minimize", "maximize"])
    study.set_metric_names(["loss", "speed"])
    by_loss, by_speed = narrow(study, objective="loss"), narrow(study, objective="speed")
    for narrowed in (by_loss, by_speed):
        narrowed.optimize(two_objectives, n_trials=12)
        assert (narrowed.directions, narrowed.metric_names) == (study.directions, ["loss", "speed"])
    assert all(t.values[0] < 1 and t.params["x"] < 0.5 for t in by_loss.trials)
    assert all(t.params["x"] > 0.5 for t in by_speed.trials)


def test_rules_exclude_failure_region():
    def failing_objective(trial):
        lr = trial.suggest_float("lr", 1e-4, 10, log=True)
        if lr > 0.1:
            raise OverflowError
        return -math.log10(lr) + (trial.suggest_float("x", 0, 1) - 0.5) ** 2

    study = run_search(failing_objective, 80, optuna.samplers.RandomSampler(0))
    rules = xbo.Explainer(study).rules()
    assert rules[0].ranges["lr"][1] > 0.03
    assert all(rule.ranges["lr"][1] < 0.15 for rule in rules)


@pytest.mark.filterwarnings("ignore")
def test_narrow_keeps_constraints_and_feasibility():
    def compute_constraints(trial):
        return [trial.params["x"] - 0.6]

    def monotonic_objective(trial):
        return -trial.suggest_float("x", 0, 1) + (trial.suggest_float("y", 0, 1) - 0.5) ** 2

    study = run_search(
        monotonic_objective,
        60,
        optuna.samplers.TPESampler(seed=0, constraints_func=compute_constraints),
    )
    rules = xbo.Explainer(study).rules()
    assert rules and all(rule.ranges["x"][1] < 0.63 for rule in rules)
    narrowed = narrow(study)
    narrowed.optimize(monotonic_objective, n_trials=3)
    assert all(any(k.startswith("constraints") for k in t.system_attrs) for t in narrowed.trials)


def test_narrow_names_supported_versions_if_constraints_attribute_is_missing(study, rule):
    study = copy.deepcopy(study)
    del study.sampler._constraints_func
    with pytest.raises(UnsupportedVersionError, match=r"4\.0"):
        narrow(study, rule)


def test_narrow_rejects_invalid_input(study, rule):
    with pytest.raises(SourceError, match="no rule"):
        narrow(run_search(lambda trial: 0 * trial.suggest_float("x", 0, 1), 20))
    with pytest.raises(OptionError, match="no hyperparameter"):
        narrow(run_search(lambda trial: trial.suggest_float("other", 0, 1), 5), rule)
    with pytest.raises(OptionError, match=r"rules\[0\]"):
        narrow(study, [rule])
    with pytest.raises(SourceError, match="own search"):
        narrow(xbo.load(study), rule)


@pytest.mark.filterwarnings("ignore")
def test_narrow_keeps_constraints_and_fixed_values_of_wrapped_samplers(study, rule):
    sampler = optuna.samplers.TPESampler(constraints_func=lambda trial: [trial.params["idle"]])
    for fixed_params in ({"idle": 0.25}, {"fixed": 4}):
        sampler = optuna.samplers.PartialFixedSampler(fixed_params, sampler)
    narrowed = copy.deepcopy(study)
    narrowed.sampler = sampler
    for _ in range(2):
        narrowed = narrow(narrowed, rule)
        narrowed.optimize(objective, 1)
        assert list(narrowed.trials[-1].system_attrs["constraints"]) == [0.25]


@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
@pytest.mark.parametrize(
    "create_sampler",
    [
        lambda: optuna.samplers.TPESampler(seed=0, multivariate=False),
        lambda: optuna.samplers.TPESampler(seed=0, multivariate=True, group=True),
        lambda: optuna.samplers.NSGAIISampler(seed=0, population_size=4),
        lambda: optuna.samplers.QMCSampler(seed=0, warn_independent_sampling=False),
    ],
)
def test_narrow_confines_any_sampler_after_trial_outside_rule(study, rule, create_sampler):
    narrowed = narrow(study, rule, sampler=create_sampler())
    narrowed.enqueue_trial({"clf": "a", "activation": "tanh", "lr": 1.0})
    narrowed.optimize(objective, 16)
    assert all(rule.contains(trial.params) for trial in narrowed.trials[-15:])
    assert len({trial.params["x"] for trial in narrowed.trials[-15:]}) > 3


def test_narrowed_study_is_explained_within_its_limits(study, rule):
    narrowed = narrow(study, rule)
    narrowed.optimize(objective, 3)
    space = xbo.load(narrowed).space
    assert (space["lr"].lower, space["lr"].upper) == pytest.approx(rule.ranges["lr"])
    assert space["clf"].value == "b"


@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
def test_narrowed_gp_sampler_offers_its_own_model():
    pytest.importorskip("torch")

    def choice_objective(trial):
        penalty = trial.suggest_categorical("kind", ["a", "b", "c"]) == "a"
        return penalty + (trial.suggest_float("x", 0, 1) - 0.3) ** 2

    source = run_search(choice_objective, 30)
    narrowed = narrow(source, sampler=optuna.samplers.GPSampler(seed=0, n_startup_trials=4))
    narrowed.optimize(choice_objective, 6)
    assert all(trial.params["kind"] != "a" for trial in narrowed.trials)
    explanation = xbo.explain(narrowed, surrogate="optimizer")
    assert any("GPSampler's own" in note for note in explanation.notes)


def test_narrow_confines_sampler_that_is_assigned_later(study, rule):
    narrowed = narrow(study, rule)
    narrowed.sampler = optuna.samplers.RandomSampler(0)
    narrowed.optimize(objective, 10)
    assert all(rule.contains(trial.params) for trial in narrowed.trials)


def test_narrow_resumes_with_stored_ranges_after_source_gained_trials(study, rule, caplog):
    source, storage = copy.deepcopy(study), optuna.storages.InMemoryStorage()
    narrow(source, storage=storage)
    source.optimize(objective, 20)
    moved_rule = xbo.Explainer(source).rules()[0]
    assert moved_rule.ranges != rule.ranges
    resumed = narrow(source, storage=storage)
    resumed.optimize(objective, 10)
    assert len(resumed.trials) == rule.trials.count + 10
    assert all(rule.contains(trial.params) for trial in resumed.trials)
    assert "within its stored ranges" in caplog.text
    for options in ({"rule": moved_rule}, {"objective": "value"}):
        with pytest.raises(OptionError, match="other ranges"):
            narrow(source, storage=storage, **options)


def test_narrow_resumes_study_of_first_release(tmp_path):
    def evaluate(trial, low=0.0, high=1.0, choices=("a", "b", None)):
        penalty = trial.suggest_categorical("kind", choices) == "a"
        return penalty - trial.suggest_float("x", low, high)

    source = run_search(evaluate, 30)
    settings = {"storage": f"sqlite:///{tmp_path / 'study.db'}", "study_name": "narrowed"}
    # Version 0.1.0 recorded the restricted distributions, and no limits.
    stored = run_search(lambda trial: evaluate(trial, 0.6, 1.0, ("b", None)), 12, **settings)
    stored.set_user_attr("xbo_narrowed_to", ["kind is b or None", "x is 0.6 to 1"])
    before = stored.trials
    for _ in range(2):
        resumed = narrow(source, **settings)
        resumed.optimize(lambda trial: evaluate(trial, high=2.0), 5)
    declared = optuna.distributions.CategoricalDistribution(["a", "b", None])
    assert resumed.ask({"kind": declared}).params["kind"] != "a"
    added = [trial.params for trial in resumed.trials[12:22]]
    assert resumed.trials[:12] == before and resumed.best_params["x"] > 1
    assert all(params["x"] >= 0.6 and params["kind"] != "a" for params in added)


@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
def test_narrow_warns_if_fixed_value_is_outside_rule(study, rule, caplog):
    source = copy.deepcopy(study)
    source.sampler = optuna.samplers.PartialFixedSampler({"lr": 1.0}, source.sampler)
    narrowed = narrow(source, rule)
    narrowed.optimize(objective, 1)
    assert narrowed.trials[-1].params["lr"] == 1.0 and "fixes 'lr' at 1.0" in caplog.text


@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
def test_narrow_keeps_value_that_unknown_sampler_fixed():
    sampler = optuna.samplers.PartialFixedSampler({"lr": 0.1}, optuna.samplers.TPESampler(seed=0))
    source = run_search(sampler=sampler, trial_count=50)
    source.sampler = optuna.samplers.RandomSampler(0)
    narrowed = narrow(source)
    narrowed.optimize(objective, 3)
    assert {trial.params["lr"] for trial in narrowed.trials} == {0.1}
