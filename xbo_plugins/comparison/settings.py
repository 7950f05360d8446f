"""Tuned constants of the comparison of two searches."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ComparisonSettings:
    """Thresholds of the tests. Those without a stated origin are heuristic.

    Attributes:
        range_error_rate: Nominal probability of any false report of a moved range, divided among
            the hyperparameters. Chosen on the development families.
        consistent_error_rate: Replaces it if the pooled model finds no difference. Chosen likewise.
        importance_error_rate: The same for a changed importance. Chosen likewise.
        min_log_bayes_factor: Two objectives count as equal if the pooled model's evidence for a
            difference is below this. Chosen likewise.
        min_disagreement: They also do if that model's two objectives differ by less than this, in
            the unit of `good_regret`. Chosen likewise.
        min_score_factor: Smallest ratio of two objectives' scales that counts as a rescaling.
        search_correlations: The correlations between two objectives that are evaluated.
        effect_correlations: The same for one hyperparameter's effect in the two objectives.
        alignment_bounds: Limits on the offset of the earlier scores, in the unit of `good_regret`,
            and on the logarithm of their factor, relative to equal best scores and scales.
        alignment_steps: The initial Nelder-Mead steps of those two coefficients.
        alignment_evaluations: Likelihood evaluations of that search (time bound).
        min_pooled_trials: Fewest trials of each search that can show equal objectives.
        min_importance_change: Smallest reported change, as a fraction of the total gain.
        good_regret: Largest loss within a good range, as a fraction of the distance from a
            typical configuration to the best.
        min_preference: Smallest loss, in the same unit, that shows that a range has moved.
        transfer_inflation: Multiplies the spread of the old best's score on a changed objective,
            where it tends to lie on a steep slope that few trials visited. Chosen on the
            development families.
        grid_size: Values at which a numerical hyperparameter is evaluated (time bound).
        bound_tolerance: A value this fraction of a range beyond its bound counts as on the bound.
    """

    range_error_rate: float = 0.1
    consistent_error_rate: float = 0.05
    importance_error_rate: float = 0.05
    min_log_bayes_factor: float = 20.0
    min_disagreement: float = 0.1
    min_score_factor: float = 1.15
    search_correlations: tuple[float, ...] = (1.0, 0.999, 0.99, 0.9, 0.5, 0.0)
    effect_correlations: tuple[float, ...] = (0.99, 0.9, 0.5, 0.0)
    alignment_bounds: tuple[float, float] = (1.0, 1.5)
    alignment_steps: tuple[float, float] = (0.03, 0.2)
    alignment_evaluations: int = 40
    min_pooled_trials: int = 8
    min_importance_change: float = 0.1
    good_regret: float = 0.05
    min_preference: float = 0.05
    transfer_inflation: float = 1.8
    grid_size: int = 25
    bound_tolerance: float = 0.05


SETTINGS = ComparisonSettings()
