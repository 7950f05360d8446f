"""Other tools' attributions for a search, in the objective's units."""

import warnings

import numpy as np
import optuna
from ConfigSpace import Configuration
from hypershap import ExplanationTask, HyperSHAP
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.importance import FanovaImportanceEvaluator, PedAnovaImportanceEvaluator

from benchmarks.families import compute_true_shapley_values


def compute_hypershap_attributions(task, configs, values):
    """Return HyperSHAP's Tunability by name, with its default forest. It only maximizes."""
    sign = 1 if task.direction == "maximize" else -1
    data = [
        (Configuration(task.space, config), sign * value)
        for config, value in zip(configs, values, strict=True)
    ]
    explainer = HyperSHAP(ExplanationTask.from_data(task.space, data))
    interactions = explainer.tunability(task.space.get_default_configuration(), index="SV", order=1)
    return {name: float(interactions[(column,)]) for column, name in enumerate(task.space)}


def _make_optuna_peer(evaluator):
    """Wrap `evaluator`. Its importances sum to 1, so they are scaled to the true total gain."""

    def compute_attributions(task, configs, values):
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        study = optuna.create_study(direction=task.direction)
        for config, value in zip(configs, values, strict=True):
            distributions = {name: _to_distribution(task.space[name]) for name in config}
            study.add_trial(
                optuna.create_trial(params=config, distributions=distributions, value=value)
            )
        with warnings.catch_warnings(action="ignore"):
            fractions = optuna.importance.get_param_importances(study, evaluator=evaluator)
        total = sum(compute_true_shapley_values(task).values())
        return {name: total * float(fraction) for name, fraction in fractions.items()}

    return compute_attributions


def _to_distribution(hyperparameter):
    if hasattr(hyperparameter, "choices"):
        return CategoricalDistribution(hyperparameter.choices)
    distribution_class = (
        IntDistribution if isinstance(hyperparameter.lower, int | np.integer) else FloatDistribution
    )
    return distribution_class(hyperparameter.lower, hyperparameter.upper, log=hyperparameter.log)


PEERS = {
    "hypershap": compute_hypershap_attributions,
    "fANOVA": _make_optuna_peer(FanovaImportanceEvaluator(seed=0)),
    "PED-ANOVA": _make_optuna_peer(PedAnovaImportanceEvaluator()),
}
