"""Explain a SMAC run while it goes."""

from ConfigSpace import Categorical, ConfigurationSpace, Float
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from smac import HyperparameterOptimizationFacade, Scenario

from xbo_plugins.smac import ExplainCallback

X, y = load_breast_cancer(return_X_y=True)


def error(config, seed=0):
    model = make_pipeline(StandardScaler(), SVC(**config))
    return 1 - cross_val_score(model, X, y, cv=3).mean()


space = ConfigurationSpace()
space.add(
    Float("C", (1e-3, 1e2), log=True),
    Float("gamma", (1e-5, 1e-1), log=True),
    Categorical("shrinking", [True, False]),
)
scenario = Scenario(space, name="svm", n_trials=30, deterministic=True)

callback = ExplainCallback()  # Writes smac3_output/svm/0/xbo/report.html.
HyperparameterOptimizationFacade(scenario, error, callbacks=[callback], overwrite=True).optimize()

print(callback.explanation)
