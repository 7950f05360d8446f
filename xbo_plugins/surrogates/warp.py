"""The monotone map between scores and the latent scale on which the GP models them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from xbo_adapters.arrays import Floats


@dataclass(frozen=True)
class Warp:
    """A monotone map from scores to a latent scale on which they are approximately Gaussian.

    It has two stages. First, regrets beyond `tail_scale` are compressed by a double logarithm,
    which is smooth and keeps their order, so that a diverged loss cannot dominate the range.
    Second, a logit between two asymptotes expands the dense ends of that compressed range: scores
    concentrate below an upper asymptote, and accuracies also above a lower one.

    Attributes:
        min_score: The lowest observed score.
        max_score: The highest observed score.
        tail_scale: The regret, in objective units, up to which the first stage is the identity.
        score_range: The compressed regret of `min_score`.
        upper_margin: Distance from the highest score to the upper asymptote, in score ranges.
        lower_margin: Distance from the lowest score to the lower asymptote, in score ranges.
        logit_mean: Mean of the observed scores' logits.
        logit_std: Standard deviation of those logits.
    """

    min_score: float
    max_score: float
    tail_scale: float
    score_range: float
    upper_margin: float
    lower_margin: float
    logit_mean: float = 0.0
    logit_std: float = 1.0

    @classmethod
    def from_scores(
        cls, scores: Floats, upper_margin: float, lower_margin: float, tail_scale: float = np.inf
    ) -> Self:
        """Fit the warp with these margins that gives `scores`, shape (n,), mean 0, variance 1.

        Margins of shape (k, 1) give k warps at once, whose methods return shape (k, n).
        """
        low, high = float(scores.min()), float(scores.max())
        tail_scale = tail_scale if tail_scale < high - low else np.inf
        score_range = float(compress_regrets(np.array(high - low), tail_scale))
        # A compressed tail is dense, often all one penalty value, but is no asymptote to expand.
        lower_margin += tail_scale < np.inf
        warp = cls(low, high, tail_scale, score_range, upper_margin, lower_margin)
        logits = warp.to_latent(scores)
        means = logits.sum(axis=-1, keepdims=logits.ndim > 1) / len(scores)
        stds = np.sqrt(((logits - means) ** 2).sum(axis=-1, keepdims=logits.ndim > 1) / len(scores))
        return replace(warp, logit_mean=means, logit_std=stds + (stds == 0))

    def to_latent(self, scores: Floats) -> Floats:
        """Map `scores` of any shape to the latent scale."""
        upper, lower = self._compute_asymptote_distances(scores)
        return (np.log(lower / upper) - self.logit_mean) / self.logit_std

    def to_scores(self, latent: Floats) -> Floats:
        """Map `latent` values of any shape to scores; the inverse of `to_latent`."""
        # The logistic function, in the precision of `latent`. NumPy vectorizes exp, unlike expit.
        with np.errstate(over="ignore"):
            odds = np.exp(latent * float(self.logit_std) + float(self.logit_mean))
        regrets = np.asarray(1 / (1 + odds), float)
        regrets *= self.score_range * (1 + self.upper_margin + self.lower_margin)
        regrets -= self.score_range * self.upper_margin
        if self.tail_scale < np.inf:
            # A double exponential would turn the lower margin into many orders of magnitude.
            max_regret = np.array((self.max_score - self.min_score) * 2)
            regrets = np.minimum(regrets, compress_regrets(max_regret, self.tail_scale))
            is_tail, regrets = regrets > self.tail_scale, np.array(regrets, float)
            exponents = np.expm1(regrets[is_tail] / self.tail_scale - 1)
            regrets[is_tail] = self.tail_scale * np.exp(exponents)
        return self.max_score - regrets

    def compute_derivative(self, scores: Floats) -> Floats:
        """Compute the second stage's derivative at `scores` of any shape, per score range."""
        upper, lower = self._compute_asymptote_distances(scores)
        return (1 / upper + 1 / lower) / self.logit_std

    def compute_inverse_derivative(self, scores: Floats) -> Floats:
        """Compute the derivative of `to_scores` at `scores` of any shape; 0 beyond an asymptote."""
        upper, lower = (np.maximum(x, 0.0) for x in self._compute_asymptote_distances(scores))
        width = 1 + self.upper_margin + self.lower_margin
        derivatives = self.score_range * self.logit_std * upper * lower / width
        if self.tail_scale == np.inf:
            return derivatives
        ratios = np.maximum((self.max_score - scores) / self.tail_scale, 1.0)
        return derivatives * ratios * (1 + np.log(ratios))

    def _compute_asymptote_distances(self, scores: Floats) -> tuple[Floats, Floats]:
        """Compute the (upper, lower) distances of `scores` of any shape, in score ranges."""
        regrets = compress_regrets(self.max_score - scores, self.tail_scale)
        # Rounding makes the fit bit-identical in any unit of the objective.
        normalized = np.rint(regrets / (self.score_range or 1.0) * 1e11) / 1e11
        return normalized + self.upper_margin, 1 + self.lower_margin - normalized


def compress_regrets(regrets: Floats, tail_scale: float) -> Floats:
    """Compress `regrets` of any shape beyond `tail_scale`, with a continuous derivative."""
    if tail_scale == np.inf:
        return regrets
    excess = np.log1p(np.log(np.maximum(regrets / tail_scale, 1.0)))
    return np.minimum(regrets, tail_scale) + tail_scale * excess
