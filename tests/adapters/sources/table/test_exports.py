import numpy as np
import optuna
import pandas as pd
import pytest
from scipy.stats import loguniform, randint, uniform
from sklearn.datasets import load_iris
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.model_selection import GridSearchCV, HalvingGridSearchCV, RandomizedSearchCV
from sklearn.pipeline import Pipeline
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

import xbo_plugins as xbo
from xbo_adapters.errors import OptionError
from xbo_adapters.sources import load

optuna.logging.set_verbosity(optuna.logging.ERROR)
pytestmark = pytest.mark.filterwarnings("ignore:.*(experimental|deprecated)")

IRIS = load_iris(return_X_y=True)


def evaluate_trial(trial):
    lr = trial.suggest_float("lr", 1e-5, 0.1, log=True)
    trial.suggest_categorical("class_weight", [None, "balanced"])
    trial.suggest_int("duration", 1, 3)
    if trial.suggest_categorical("clf", ["svm", "forest"]) == "forest":
        trial.suggest_int("depth", 2, 32, step=2)
    trial.set_user_attr("twice", 2 * lr)
    if trial.number % 9 == 8:
        trial.report(-1.0, 0)
        raise optuna.TrialPruned
    return lr


@pytest.fixture(scope="module")
def study():
    sampler = optuna.samplers.TPESampler(
        seed=0, constraints_func=lambda trial: [1e-4 - trial.params["lr"]]
    )
    study = optuna.create_study(sampler=sampler)
    study.enqueue_trial({"clf": "svm", "lr": 0.01})
    study.optimize(evaluate_trial, 40)
    return study


@pytest.mark.parametrize("multi_index", [False, True])
@pytest.mark.parametrize("file_format", ["frame", "csv", "xlsx"])
def test_optuna_export_matches_live_study(study, tmp_path, multi_index, file_format):
    source = study.trials_dataframe(multi_index=multi_index).iloc[::-1]
    if file_format != "frame":
        save = source.to_csv if file_format == "csv" else source.to_excel
        save(source := tmp_path / f"trials.{file_format}")
    expected, run = load(study), load(source, direction="minimize")
    pd.testing.assert_frame_equal(run.trials, expected.trials)
    assert run.defaults == expected.defaults
    assert run.space["lr"].log and run.is_chronological
    assert "infeasible" in run.counts
    assert "depth is active only if clf = forest" in run.notes[1]


def test_optuna_export_requires_objective_among_several():
    study = optuna.create_study(directions=["maximize", "minimize"])
    study.optimize(
        lambda trial: (trial.suggest_float("x", 0, 1), trial.suggest_float("y", 0, 1)), 10
    )
    run = load(study.trials_dataframe(), objective=1, direction="minimize")
    assert (set(run.space), run.best.value) == ({"x", "y"}, run.best.config["y"])
    study.set_metric_names(["size", "accuracy"])
    table = study.trials_dataframe()
    for ambiguous in (None, 0):
        with pytest.raises(OptionError, match="objective="):
            load(table, objective=ambiguous, direction="minimize")
    run = load(table, objective="size", direction="maximize")
    assert (run.objective, run.best.value) == ("size", run.best.config["x"])


@pytest.fixture(scope="module")
def grid_search():
    options = [
        {"m": [DecisionTreeClassifier(random_state=0)], "m__max_depth": [None, 1, 2]},
        {"m": [SVC()], "m__C": [0.01, 0.1, 1, 10], "m__gamma": ["scale", 0.1]},
    ]
    scoring = ["accuracy", "f1_macro"]
    pipeline = Pipeline([("m", SVC())])
    return GridSearchCV(pipeline, options, scoring=scoring, refit=False, cv=2).fit(*IRIS)


def test_cv_results_load_from_object_dict_frame_and_file(grid_search, tmp_path):
    frame = pd.DataFrame(grid_search.cv_results_)
    frame.to_csv(tmp_path / "cv.csv")
    for source in (grid_search, grid_search.cv_results_, frame, tmp_path / "cv.csv"):
        run = load(source)
        assert [(metric.name, metric.direction) for metric in run.objectives] == [
            ("mean_test_accuracy", "maximize"),
            ("mean_test_f1_macro", "maximize"),
        ]
        assert set(run.space) == {"m", "m__max_depth", "m__C", "m__gamma"}
        assert run.space["m__max_depth"].choices == (1, 2, None)
        assert run.space["m__C"].log and len(run.space.conditions) == 3
        assert load(source, objective="f1_macro").best.value == frame["mean_test_f1_macro"].max()


def test_sklearn_ranks_determine_direction(grid_search):
    frame = pd.DataFrame(grid_search.cv_results_)
    assert (
        load(frame.assign(mean_test_accuracy=1 - frame["mean_test_accuracy"])).direction
        == "minimize"
    )
    with pytest.raises(OptionError, match="direction="):
        load(frame.drop(columns="rank_test_accuracy"), objective="accuracy")


def test_halving_search_resource_is_budget():
    search = HalvingGridSearchCV(
        DecisionTreeClassifier(random_state=0),
        {"min_samples_leaf": [1, 2, 5], "criterion": ["gini", "entropy"]},
        resource="max_depth",
        max_resources=9,
        cv=2,
    ).fit(*IRIS)
    run = load(search.cv_results_)
    assert set(run.space) == {"min_samples_leaf", "criterion"}
    np.testing.assert_array_equal(run.trials["budget"], search.cv_results_["n_resources"])


def test_fitted_search_declares_space_baseline_and_objective():
    distributions = {"C": loguniform(1e-3, 1e3), "coef0": uniform(1, 2), "degree": randint(1, 6)}
    scoring = ["accuracy", "f1_macro"]
    search = RandomizedSearchCV(
        SVC(), distributions, n_iter=6, scoring=scoring, refit="f1_macro", cv=2, random_state=0
    )
    run = load(search.fit(*IRIS))
    assert [(item.lower, item.upper, item.log) for item in run.space.values()] == [
        (1e-3, 1e3, True),
        (1, 3, False),
        (1, 5, False),
    ]
    assert run.defaults == {"C": 1.0, "degree": 3}
    assert (run.objective, run.best.value) == ("mean_test_f1_macro", search.best_score_)
    assert load(search, objective="accuracy").objective == "accuracy"


def test_cv_results_keep_int_float_and_order_beside_none(tmp_path):
    grid = {"max_features": [1, 3, 1.0], "max_depth": [None, 1, 2, 4]}
    search = GridSearchCV(DecisionTreeClassifier(random_state=0), grid, cv=2).fit(*IRIS)
    pd.DataFrame(search.cv_results_).to_csv(tmp_path / "cv.csv")
    for run in map(load, (search, tmp_path / "cv.csv")):
        assert len(run.evidence.scores) == 12
        assert repr(run.best.config) == repr(search.best_params_)
        assert run.space["max_depth"].sequence == (1, 2, 4, None)
    explanation = xbo.explain(search)
    explanation.save(tmp_path / "result.json")
    explanation.save(tmp_path / "result.html")
    assert repr(explanation.load(tmp_path / "result.json").best) == repr(explanation.best)


@pytest.mark.parametrize("seed", range(3))
def test_optuna_export_scale_ignores_crowding(seed):
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
    study.optimize(
        lambda trial: (
            trial.suggest_float("linear", 0, 1)
            - np.log10(trial.suggest_float("log", 1e-4, 1, log=True)) / 4
        ),
        80,
    )
    space = load(study.trials_dataframe(), direction="minimize").space
    assert space["log"].log and not space["linear"].log


def test_hyperparameters_option_restricts_study_and_run(study):
    for source in (study, load(study)):
        run = load(source, hyperparameters=["clf", "depth"])
        assert set(run.space) == {"clf", "depth"} and len(run.space.conditions) == 1
        assert run.defaults == {"clf": "svm"} and set(run.best.config) <= {"clf", "depth"}
    with pytest.raises(OptionError, match="Add 'clf'"):
        load(study, hyperparameters=["depth"])
    with pytest.raises(OptionError, match="not a table"):
        load(study, budget_column="lr")


def test_hyperparameters_option_is_rejected_where_trials_are_added(study):
    with pytest.raises(OptionError, match="Omit hyperparameters="):
        xbo.optuna.verify(study, evaluate_trial, hyperparameters=["lr"])
    with pytest.raises(OptionError, match="Omit hyperparameters="):
        xbo.optuna.narrow(study, hyperparameters=["lr"])
    assert len(study.trials) == 40
