"""Real models on scikit-learn's bundled data, trained at every node of a grid.

The table of validation scores makes the true games computable. Between the nodes of a numeric
hyperparameter, `benchmarks.families` interpolates linearly.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from itertools import product

import numpy as np
from sklearn import datasets
from sklearn.model_selection import cross_val_score, train_test_split
from sklearn.preprocessing import StandardScaler


@dataclass(frozen=True)
class ModelGrid:
    """A model and the grid that it is trained on.

    Attributes:
        nodes: Grid nodes by hyperparameter; strings are unordered choices.
        log_names: The hyperparameters with a logarithmic range.
        defaults: The baseline, at grid nodes.
        train: Maps a data set name and keyword hyperparameters to a validation score.
        metric: The name of that score.
        direction: "minimize" or "maximize".
        dataset_names: The bundled data sets, one task each.
        conditions: For each conditional hyperparameter, its parent and the activating values.
    """

    nodes: dict
    log_names: tuple
    defaults: dict
    train: Callable
    metric: str
    direction: str
    dataset_names: tuple
    conditions: dict = field(default_factory=dict)

    def compute_table(self, dataset_name):
        """Train every node; the result has one axis for each hyperparameter."""
        train = cache(lambda items: self.train(dataset_name, **dict(items)))
        scores = []
        with warnings.catch_warnings(action="ignore"):
            for values in product(*self.nodes.values()):
                config = dict(zip(self.nodes, values, strict=True))
                for child, (parent, parent_values) in self.conditions.items():
                    if config[parent] not in parent_values:
                        config[child] = self.defaults[child]
                scores.append(train(tuple(config.items())))
        return np.reshape(scores, [len(nodes) for nodes in self.nodes.values()])


@cache
def load_dataset(name):
    """Return the standardized features and the targets of at most 600 rows."""
    features, targets = getattr(datasets, f"load_{name}")(return_X_y=True)
    return StandardScaler().fit_transform(features[:600]), targets[:600]


@cache
def split_dataset(name):
    return train_test_split(*load_dataset(name), test_size=0.4, random_state=0)


def train_boosting(dataset_name, n_estimators, **parameters):
    return _compute_boosting_curve(dataset_name, **parameters)[n_estimators - 1]


@cache
def _compute_boosting_curve(dataset_name, **parameters):
    """Return LightGBM's validation loss after each of 160 rounds."""
    import lightgbm

    x_train, x_valid, y_train, y_valid = split_dataset(dataset_name)
    is_binary = len(np.unique(y_train)) == 2
    scale = 1.0 if is_binary else y_train.std()
    fixed = {"objective": "binary" if is_binary else "l2", "subsample_freq": 1, "max_bin": 31}
    history = {}
    lightgbm.train(
        parameters | fixed | {"num_threads": 1, "verbosity": -1, "seed": 0},
        lightgbm.Dataset(x_train, y_train / scale),
        160,
        [lightgbm.Dataset(x_valid, y_valid / scale)],
        callbacks=[lightgbm.record_evaluation(history)],
    )
    return np.array(*history["valid_0"].values())


def train_svm(dataset_name, **parameters):
    from sklearn.svm import SVC

    model = SVC(max_iter=20_000, **parameters)
    return cross_val_score(model, *load_dataset(dataset_name), cv=3).mean()


def train_network(dataset_name, width, **parameters):
    from sklearn.metrics import log_loss
    from sklearn.neural_network import MLPClassifier

    x_train, x_valid, y_train, y_valid = split_dataset(dataset_name)
    model = MLPClassifier((width,), max_iter=20, n_iter_no_change=20, random_state=0, **parameters)
    return log_loss(y_valid, model.fit(x_train, y_train).predict_proba(x_valid))


def train_tree(dataset_name, **parameters):
    from sklearn.ensemble import ExtraTreesClassifier

    x_train, x_valid, y_train, y_valid = split_dataset(dataset_name)
    model = ExtraTreesClassifier(8, random_state=0, **parameters).fit(x_train, y_train)
    return model.predict_proba(x_valid)[np.arange(len(y_valid)), y_valid].mean()


MODEL_GRIDS = {
    "tree": ModelGrid(
        nodes={
            "max_depth": (1, 2, 4, 8, 16),
            "min_samples_leaf": (1, 3, 9, 27),
            "max_features": (0.05, 0.15, 0.4, 1.0),
            "ccp_alpha": (1e-5, 1e-3, 1e-2, 1e-1),
            "criterion": ("gini", "entropy"),
        },
        log_names=("max_depth", "min_samples_leaf", "max_features", "ccp_alpha"),
        defaults={
            **{"max_depth": 4, "min_samples_leaf": 9, "max_features": 0.15},
            **{"ccp_alpha": 1e-3, "criterion": "gini"},
        },
        train=train_tree,
        metric="value",
        direction="maximize",
        dataset_names=("digits", "breast_cancer"),
    ),
    "boosting": ModelGrid(
        nodes={
            "learning_rate": (0.01, 0.03, 0.1, 0.3, 0.9),
            "num_leaves": (2, 8, 32),
            "max_depth": (1, 3, 9),
            "min_child_samples": (2, 7, 20, 60),
            "colsample_bytree": (0.1, 0.4, 1.0),
            "subsample": (0.4, 1.0),
            "reg_lambda": (0.01, 1.0, 30.0),
            "reg_alpha": (0.01, 3.0),
            "min_split_gain": (0.0, 0.5),
            "n_estimators": (10, 20, 40, 80, 160),
        },
        log_names=(
            *("learning_rate", "num_leaves", "max_depth", "min_child_samples"),
            *("reg_lambda", "reg_alpha", "n_estimators"),
        ),
        defaults={
            **{"learning_rate": 0.3, "num_leaves": 32, "max_depth": 9, "min_child_samples": 2},
            **{"colsample_bytree": 1.0, "subsample": 1.0, "reg_lambda": 1.0, "reg_alpha": 0.01},
            **{"min_split_gain": 0.0, "n_estimators": 80},
        },
        train=train_boosting,
        metric="loss",
        direction="minimize",
        dataset_names=("breast_cancer", "diabetes"),
    ),
    "svm": ModelGrid(
        nodes={
            "kernel": ("rbf", "linear", "poly"),
            "C": tuple(4.0 ** np.arange(-4, 5)),
            "gamma": tuple(4.0 ** np.arange(-7, 2)),
            "degree": (2, 3, 4),
            "coef0": (0.0, 0.5, 2.0),
            "tol": (1e-4, 1e-2),
        },
        log_names=("C", "gamma", "tol"),
        defaults={"kernel": "rbf", "C": 1.0, "gamma": 0.25, "degree": 3, "coef0": 0.0, "tol": 1e-4},
        train=train_svm,
        metric="accuracy",
        direction="maximize",
        dataset_names=("digits", "breast_cancer"),
        conditions={
            "gamma": ("kernel", ("rbf", "poly")),
            "degree": ("kernel", ("poly",)),
            "coef0": ("kernel", ("poly",)),
        },
    ),
    "network": ModelGrid(
        nodes={
            "learning_rate_init": (1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 1e-1),
            "alpha": (1e-5, 1e-3, 0.03, 0.3, 3.0),
            "width": (8, 24, 64),
            "batch_size": (32, 64, 128),
            "beta_1": (0.5, 0.9),
            "activation": ("relu", "tanh"),
        },
        log_names=("learning_rate_init", "alpha", "width", "batch_size"),
        defaults={
            **{"learning_rate_init": 1e-3, "alpha": 1e-5, "width": 24, "batch_size": 128},
            **{"beta_1": 0.9, "activation": "relu"},
        },
        train=train_network,
        metric="loss",
        direction="minimize",
        dataset_names=("digits", "breast_cancer"),
    ),
}
