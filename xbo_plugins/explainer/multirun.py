"""Every game over several runs, to show what matters across data sets."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from xbo_adapters.arrays import Floats
from xbo_adapters.errors import OptionError
from xbo_adapters.space.values import Config
from xbo_plugins._utils.runtime import limit_blas_threads, map_with_executor
from xbo_plugins.explainer.assembly import SETTINGS, describe_hyperparameters
from xbo_plugins.explainer.core import Explainer, select_optional_games
from xbo_plugins.hypershap.bias import OptimizerBias
from xbo_plugins.hypershap.game import Game, build_game_result
from xbo_plugins.hypershap.joint import Aggregate, JointDesign, aggregate_values, check_aggregate
from xbo_plugins.hypershap.samples import compute_central_intervals
from xbo_plugins.hypershap.sensitivity import Sensitivity
from xbo_plugins.hypershap.tunability import Mistunability, Tunability
from xbo_plugins.results.explanation import MultiRunExplanation, RunSummary
from xbo_plugins.results.game import GameResult
from xbo_plugins.search.problem import Configs
from xbo_plugins.shapley.design import CoalitionDesign, CoalitionValues
from xbo_plugins.uncertainty.estimates import GameEstimator


def across(
    explainers: Iterable[Explainer],
    aggregate: Aggregate = "mean",
    *,
    normalize: bool = False,
    executor: Executor | None = None,
) -> "MultiRunExplainer":
    """Aggregate the games of several runs (Wever et al. 2025, Definition 4.7).

    Args:
        explainers: One for each run.
        aggregate: "mean", "median", or a function from a coalition's values, shape (n_runs,), to
            one number.
        normalize: First divide each run's game by its largest value, for runs of different scales.
        executor: Evaluates the runs in parallel.
    """
    runs = tuple(explainers) if isinstance(explainers, Iterable) else ()
    if not runs or not all(isinstance(explainer, Explainer) for explainer in runs):
        raise OptionError("across takes one or more explainers: [Explainer(s) for s in sources].")
    check_aggregate(aggregate)
    return MultiRunExplainer(runs, aggregate, normalize, executor)


@dataclass(frozen=True, eq=False)
class MultiRunExplainer:
    """An `Explainer`'s games over several runs, each with its own baseline, ranges and direction.

    The attributes are the parameters of `across`.
    """

    explainers: tuple[Explainer, ...]
    aggregate: Aggregate
    normalize: bool
    executor: Executor | None

    def tunability(self) -> GameResult:
        """See `Explainer.tunability`."""
        return self._estimate_game(Tunability)

    def mistunability(self) -> GameResult:
        """See `Explainer.mistunability`."""
        return self._estimate_game(Mistunability)

    def sensitivity(self) -> GameResult:
        """See `Explainer.sensitivity`."""
        return self._estimate_game(Sensitivity)

    def ablation(
        self,
        config: Config | None = None,
        *,
        baselines: Configs | int | None = None,
        weights: Sequence[float] | None = None,
    ) -> GameResult:
        """See `Explainer.ablation`. By default, each run uses its own best configuration."""
        return self._aggregate_games(
            [run.build_ablation_game(config, baselines, weights) for run in self.explainers]
        )

    def optimizer_bias(self, optimizer: Any, **options: Any) -> GameResult:
        """See `Explainer.optimizer_bias`."""
        return self._estimate_game(OptimizerBias, optimizer, **options)

    def explain(
        self, *, games: Sequence[str] = (), names: Sequence[str] | None = None
    ) -> MultiRunExplanation:
        """Compute Tunability and the ablation, with a summary of each run.

        Args:
            games: Further games by name: "mistunability" or "sensitivity".
            names: One label for each run; by default the run's name, else its position.
        """
        if names is None:
            names = [
                (explainer.run and explainer.run.name) or f"run {number}"
                for number, explainer in enumerate(self.explainers, 1)
            ]
        if len(names) != len(self.explainers):
            raise OptionError(f"names must have {len(self.explainers)} labels, got {len(names)}.")
        hyperparameters = {
            hyperparameter.name: hyperparameter
            for explainer in self.explainers
            for hyperparameter in describe_hyperparameters(explainer.problem.encoding)
        }
        return MultiRunExplanation(
            searches=tuple(map(_summarize_run, names, self.explainers)),
            aggregate=self.aggregate if isinstance(self.aggregate, str) else "aggregate",
            normalize=self.normalize,
            hyperparameters=tuple(hyperparameters.values()),
            tunability=self.tunability(),
            ablation=self.ablation(),
            games={game.name: self._estimate_game(game) for game in select_optional_games(games)},
        )

    def _estimate_game(self, build: Callable[..., Game], *args: Any, **options: Any) -> GameResult:
        return self._aggregate_games(
            [build(run.problem, *args, **options) for run in self.explainers]
        )

    @limit_blas_threads()
    def _aggregate_games(self, games: list[Game]) -> GameResult:
        if self.executor is not None:
            games = [replace(game, problem=game.problem.detach_executor()) for game in games]
        joint = JointDesign.from_games(games, self.executor)
        tasks = [
            (GameEstimator(game.problem, explainer.estimator.fit), game, joint.restrict_to(game))
            for explainer, game in zip(self.explainers, games, strict=True)
        ]
        results = map_with_executor(_estimate_run, tasks, self.executor, "Runs")
        values, samples, scales = zip(*results, strict=True)
        units = np.array([scale if self.normalize and scale else 1.0 for scale in scales])[:, None]
        evaluated = CoalitionValues(
            joint.design, aggregate_values(self.aggregate, np.array(values) / units)
        )
        intervals = total_interval = None
        if (count := max(map(len, samples))) > 1:
            if callable(self.aggregate):
                count = min(count, SETTINGS.max_aggregate_draws)
            # Runs with one seed share their random numbers; a cyclic shift decorrelates them.
            shifted = [run[(np.arange(count) + i) % len(run)] for i, run in enumerate(samples)]
            aggregated = aggregate_values(self.aggregate, np.array(shifted) / units[:, None])
            shapley_samples = evaluated.compute_shapley_values(aggregated[:, :-1])
            intervals = compute_central_intervals(shapley_samples)
            total_interval = compute_central_intervals(aggregated[:, -1:])[0]
        return build_game_result(games[0], evaluated, joint.names, intervals, total_interval)


def group_by_objective(searches: Sequence[Sequence[Explainer]]) -> list[list[Explainer]]:
    """Regroup `searches`, each with an explainer per objective, by the objectives they share."""
    by_name = [{item.problem.objective.name: item for item in search} for search in searches]
    if names := [name for name in by_name[0] if all(name in search for search in by_name)]:
        return [[search[name] for search in by_name] for name in names]
    if any(len(search) > 1 for search in searches):
        raise OptionError("The searches share no objective by name. Choose one with objective='0'.")
    return [[search[0] for search in searches]]


def _summarize_run(name: str, explainer: Explainer) -> RunSummary:
    return RunSummary(
        name=name,
        objective=explainer.problem.objective.name,
        direction=explainer.problem.objective.direction,
        trials=len(explainer.run.records) if explainer.run else 0,
        budget=explainer.budget,
        baseline=explainer.baseline,
        best=explainer.best,
        trust=explainer.trust(),
    )


def _estimate_run(
    task: tuple[GameEstimator, Game, CoalitionDesign],
) -> tuple[Floats, Floats, float]:
    """Return one run's values, their samples, and their scale.

    The samples have shape (n_draws, n_coalitions + 1). The last column is the total with its own
    model discrepancy, which is not the sum of the players'.
    """
    estimator, game, design = task
    evaluated, samples = estimator.estimate_uncertainty(game, game.evaluate_coalitions(design))
    values = samples.offset_values if samples else evaluated.values[None]
    totals = samples.offset_totals if samples else evaluated.values[-1:]
    return evaluated.values, np.column_stack([values, totals]), evaluated.scale
