"""Optimizer Bias: a real optimizer's regret against the virtual best optimizer."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from xbo_adapters.arrays import Bools, Floats
from xbo_adapters.protocols import Driver, SubProblem
from xbo_plugins._utils.runtime import map_with_executor
from xbo_plugins._utils.validation import check_integer
from xbo_plugins.hypershap.game import Game, remove_rounding_error
from xbo_plugins.hypershap.samples import PosteriorSamples, sample_scores
from xbo_plugins.hypershap.tunability import Tunability
from xbo_plugins.optimizers import create_driver
from xbo_plugins.search.local import CandidateBatch
from xbo_plugins.search.problem import Problem
from xbo_plugins.shapley.design import CoalitionBudget, CoalitionDesign, CoalitionValues
from xbo_plugins.surrogates.base import Posterior


@dataclass(frozen=True, eq=False, kw_only=True)
class RegretValues(CoalitionValues):
    """Coalition values whose `configs` are the optimizer's results.

    Attributes:
        optima: The Tunability game of the virtual best optimizer.
    """

    optima: CoalitionValues

    @property
    def scale(self) -> float:
        """See `CoalitionValues.scale`."""
        return self.optima.scale


@dataclass(frozen=True, eq=False)
class OptimizerBias(Game):
    """The optimizer's score on a coalition, less the virtual best optimizer's (Definition 4.6).

    The virtual best optimizer is the best of the built-in search, `optimizer` and `ensemble`.

    Attributes:
        optimizer: Anything that `optimizers.create_driver` accepts.
        n_trials: Trials per coalition; by default, the optimizer's own setting.
        ensemble: Further optimizers that contribute to the virtual best one.
    """

    optimizer: Any
    n_trials: int | None = None
    ensemble: Sequence[Any] = ()

    name = "optimizer_bias"
    # Each coalition costs a whole optimizer run.
    budget = CoalitionBudget(max_exact_players=9, sample_size=256, max_groups=16)

    def __post_init__(self) -> None:
        if self.n_trials is not None:
            check_integer(self.n_trials, "n_trials", min_value=1)
        for optimizer in (self.optimizer, *self.ensemble):
            create_driver(optimizer)

    def screen_players(self) -> Floats:
        """See `Game.screen_players`. A column that is optimal at the baseline can be mistuned."""
        return self._tunability.screen_lines(
            lambda lines, _: lines.max(axis=1) - lines.mean(axis=1)
        )

    def evaluate_coalitions(self, design: CoalitionDesign) -> RegretValues:
        """See `Game.evaluate_coalitions`."""
        optimizers, problem = (self.optimizer, *self.ensemble), self.problem
        results = [self._run_optimizer(optimizer, design) for optimizer in optimizers]
        scores = [problem.compute_scores(points) for points in results]
        searched = self._tunability.evaluate_coalitions(design).configs
        assert searched is not None
        best = CandidateBatch(searched, problem.compute_scores(searched), design.free_mask)
        for points, point_scores in zip(results, scores, strict=True):
            best.accept_improvements(np.arange(len(points)), points, point_scores)
        best = best[design.coalitions.find_best_subsets(best.scores)]
        optima = CoalitionValues(design, best.scores - best.scores[0], best.points)
        values = remove_rounding_error(scores[0] - best.scores, best.scores)
        return RegretValues(design, values, results[0], optima=optima)

    def sample_values(self, evaluated: CoalitionValues, posterior: Posterior) -> PosteriorSamples:
        """See `Game.sample_values`. Each draw compares the optimizer's results with the optima."""
        assert isinstance(evaluated, RegretValues)
        points = np.array([evaluated.configs, evaluated.optima.configs])
        vectors, scores, indices = sample_scores(points, self.problem, posterior)
        errors = scores - np.median(scores, axis=0)
        values = np.minimum(evaluated.values + errors[:, indices[0]] - errors[:, indices[1]], 0.0)
        return PosteriorSamples(evaluated, values, vectors, scores)

    @cached_property
    def _tunability(self) -> Tunability:
        return Tunability(self.problem)

    def _run_optimizer(self, optimizer: Any, design: CoalitionDesign) -> Floats:
        """Return `optimizer`'s result on each coalition, shape (n_coalitions, n_columns)."""
        problem, driver, masks = self.problem, create_driver(optimizer), list(design.free_mask)
        task = partial(_optimize_coalition, problem.detach_executor(), driver, self.n_trials)
        return np.array(map_with_executor(task, masks, problem.executor, "Running the optimizer"))


def _optimize_coalition(
    problem: Problem, driver: Driver, trial_count: int | None, free_mask: Bools
) -> Floats:
    """Run `driver` on the columns in `free_mask`; it and the result have shape (n_columns,)."""
    # Common random numbers: with one seed, differences between coalitions are not mostly noise.
    seed = int(problem.create_rng("optimizer").integers(2**30))
    subproblem = SubProblem(
        problem.encoding, problem.baseline, lambda x: -problem.compute_scores(x), trial_count, seed
    )
    return driver(subproblem.fix_columns(np.flatnonzero(~free_mask).tolist()))
