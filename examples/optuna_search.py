"""Explain an Optuna study while it runs, then run a few verification trials."""

import optuna
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from xbo_plugins.optuna import ExplainCallback, verify

X, y = load_breast_cancer(return_X_y=True)


def objective(trial):
    model = SVC(
        C=trial.suggest_float("C", 1e-3, 1e2, log=True),
        gamma=trial.suggest_float("gamma", 1e-5, 1e-1, log=True),
        shrinking=trial.suggest_categorical("shrinking", [True, False]),
    )
    return cross_val_score(make_pipeline(StandardScaler(), model), X, y, cv=3).mean()


optuna.logging.set_verbosity(optuna.logging.WARNING)
study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0))

with ExplainCallback(folder="results") as callback:  # Writes results/report.html.
    study.optimize(objective, n_trials=40, callbacks=[callback])
    verify(study, objective, n_trials=8)

print(callback.explanation)
