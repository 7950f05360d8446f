"""Tests whether the scores contain any signal."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import rankdata

from xbo_adapters.space.encoding import label_unique_rows
from xbo_plugins.surrogates.fitting import SurrogateFit


@dataclass(frozen=True)
class SignalSettings:
    """Thresholds of the signal test; pure noise passes them in under 5% of benchmark searches.

    Attributes:
        min_config_count: Fewest distinct configurations that support a claim. Heuristic.
        min_log_bayes_factor: Required evidence for a model with the hyperparameters over one
            without. Chosen on the claims benchmark.
        min_correlation_sigmas: Required held-out rank correlation, in standard errors. Chosen on
            the claims benchmark.
    """

    min_config_count: int = 8
    min_log_bayes_factor: float = 6.5
    min_correlation_sigmas: float = 2.0


SETTINGS = SignalSettings()


def compute_held_out_correlation(fit: SurrogateFit) -> float:
    """Compute Spearman's correlation of `fit`'s scores and held-out predictions, within budgets."""
    ranks = np.array([fit.validation.scores, fit.held_out_predictions])
    for fidelity in np.unique(fit.validation.fidelities):
        rows = fit.validation.fidelities == fidelity
        ranks[:, rows] = (rankdata(ranks[:, rows], axis=1) - 0.5) / rows.sum() - 0.5
    observed, predicted = ranks
    norm = np.linalg.norm(observed) * np.linalg.norm(predicted)
    return float(observed @ predicted / (norm or 1.0))


def describe_missing_evidence(fit: SurrogateFit) -> str | None:
    """Return why the trials behind `fit` support no claim, or None if they support one."""
    config_count = len(label_unique_rows(fit.training.vectors)[0])
    failure_count = fit.failures.is_config_dependent.sum()
    if not fit.run.encoding.players:
        return "No hyperparameter varies."
    if config_count + failure_count < SETTINGS.min_config_count or config_count < 2:
        return f"Only {config_count} of the configurations tried ended with a score: too few."
    if not np.ptp(fit.valid_observations.scores):
        return "Every completed trial has the same score."
    sigmas = compute_held_out_correlation(fit) * np.sqrt(len(fit.validation))
    if fit.failures.has_pattern or (
        sigmas >= SETTINGS.min_correlation_sigmas
        and fit.posterior.log_bayes_factor >= SETTINGS.min_log_bayes_factor
    ):
        return None
    return "The scores cannot be told from noise: no hyperparameter predicts held-out trials."
