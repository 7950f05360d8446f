"""The TNTRules paper's MLP experiment at small scale: `python -m benchmarks.rules_mlp`.

Keras Tuner's Bayesian search tunes six hyperparameters on scikit-learn's 8×8 digits, and the rules
come from its native Gaussian process. That is not saved, so every run repeats the search.
"""

import keras
import keras_tuner
import pandas as pd
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import xbo_plugins as xbo
from benchmarks.data import CACHE_DIRECTORY
from benchmarks.rules import SEEDS
from benchmarks.tables import print_frame

TRIAL_COUNT = 36


class Mlp(keras_tuner.HyperModel):
    def build(self, hp):
        activation = hp.Choice("activation", ["relu", "tanh", "sigmoid"])
        hidden = keras.layers.Dense(hp.Int("neurons", 4, 128), activation)
        model = keras.Sequential([keras.Input((64,)), hidden, keras.layers.Dense(10, "softmax")])
        optimizer = hp.Choice("optimizer", ["adam", "rmsprop", "sgd"])
        model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
        return model

    def fit(self, hp, model, *data, callbacks, **options):
        stopping = keras.callbacks.EarlyStopping(patience=hp.Int("patience", 1, 4))
        return model.fit(
            *data,
            batch_size=hp.Choice("batch_size", [32, 64, 128]),
            epochs=hp.Int("epochs", 2, 10),
            callbacks=[stopping],
            **options,
        )


def run_search():
    keras.utils.set_random_seed(0)
    images, labels = load_digits(return_X_y=True)
    x, validation_x, y, validation_y = train_test_split(
        images / 16, labels, test_size=0.3, random_state=0
    )
    tuner = keras_tuner.BayesianOptimization(
        Mlp(),
        "val_accuracy",
        TRIAL_COUNT,
        seed=1,
        directory=CACHE_DIRECTORY,
        project_name="mlp",
        overwrite=True,
    )
    tuner.search(x, y, validation_data=(validation_x, validation_y), verbose=0)
    return tuner


if __name__ == "__main__":
    tuner, rows = run_search(), []
    for seed in SEEDS:
        explainer = xbo.Explainer(tuner, surrogate="optimizer", seed=seed)
        for method in ("refined", "paper"):
            rules = explainer.rules(method)
            rows.append((method, rules.compactness, rules.completeness, rules.correctness))
    table = pd.DataFrame(rows, columns=["method", "compactness", "completeness", "correctness"])
    print_frame(table.groupby("method", sort=False).mean())
    print(explainer.rules()[0])
