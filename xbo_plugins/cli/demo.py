"""The search of `xbo demo`: a scikit-learn pipeline that classifies handwritten digits."""

import warnings
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from xbo_adapters.arrays import Floats, Ints
from xbo_adapters.sources import SOURCES
from xbo_plugins._utils.runtime import limit_blas_threads, track_progress
from xbo_plugins.explainer.core import explain
from xbo_plugins.explainer.history import history
from xbo_plugins.results.explanation import Explanation

if TYPE_CHECKING:
    import optuna


@dataclass(frozen=True)
class DemoSettings:
    """The size of the demo, chosen so that it runs in a few seconds.

    Attributes:
        image_count: Number of images used.
        fold_count: Number of cross-validation folds.
        snapshot_count: Number of snapshots in the explanation's history.
    """

    image_count: int = 600
    fold_count: int = 3
    snapshot_count: int = 6


DEMO_SETTINGS = DemoSettings()

# A plausible untuned configuration.
_BASELINE = {"components": 8, "whiten": False, "model": "svm", "C": 1.0, "gamma": 0.1}


@limit_blas_threads()
def run_demo_search(n_trials: int, seed: int = 0) -> "optuna.Study":
    """Tune a pipeline on scikit-learn's bundled digits.

    Args:
        n_trials: Number of trials, including the verification trials.
        seed: Seed of the sampler.

    Returns:
        The in-memory study.
    """
    optuna = SOURCES["optuna"].import_framework()
    from xbo_plugins.optuna import ExplainableSampler

    images, labels = load_digits(return_X_y=True)
    subset = slice(DEMO_SETTINGS.image_count)
    objective = partial(_evaluate_accuracy, images[subset] / images.max(), labels[subset])
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)  # The default level logs every trial.
    try:
        sampler = ExplainableSampler(baseline=_BASELINE, seed=seed)
        study = optuna.create_study(
            study_name="Reading digits", direction="maximize", sampler=sampler
        )
        with warnings.catch_warnings(action="ignore"):  # set_metric_names is experimental.
            study.set_metric_names(["accuracy"])
        for _ in track_progress(range(n_trials), "Searching"):
            study.optimize(objective, n_trials=1)
    finally:
        optuna.logging.set_verbosity(verbosity)
    return study


def explain_demo_search(study: "optuna.Study", seed: int = 0) -> Explanation:
    """Explain `study` with `seed`, including the history that a callback would have recorded."""
    explanation = explain(study, seed=seed)
    return replace(explanation, history=history(study, DEMO_SETTINGS.snapshot_count, seed=seed))


def _evaluate_accuracy(images: Floats, labels: Ints, trial: "optuna.Trial") -> float:
    """Return the cross-validated accuracy on `images`, shape (n, 64), and `labels`, shape (n,)."""
    pca = PCA(
        trial.suggest_int("components", 4, 48, log=True),
        whiten=trial.suggest_categorical("whiten", [False, True]),
        svd_solver="covariance_eigh",
    )
    if trial.suggest_categorical("model", ["svm", "knn"]) == "svm":
        classifier = SVC(
            C=trial.suggest_float("C", 0.1, 100, log=True),
            gamma=trial.suggest_float("gamma", 0.001, 1, log=True),
        )
    else:
        classifier = KNeighborsClassifier(trial.suggest_int("neighbors", 1, 30, log=True))
    pipeline = make_pipeline(pca, classifier)
    return float(cross_val_score(pipeline, images, labels, cv=DEMO_SETTINGS.fold_count).mean())
