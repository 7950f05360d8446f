"""`Explainer`, and the one-call entry point `explain`."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import cached_property
from numbers import Number
from typing import Any, Self, Unpack

import numpy as np
import pandas as pd
from ConfigSpace import ConfigurationSpace
from numpy.typing import ArrayLike

from xbo_adapters.arrays import Floats
from xbo_adapters.errors import OptionError
from xbo_adapters.objective import Objective, parse_direction
from xbo_adapters.protocols import ModelInput
from xbo_adapters.run import Run
from xbo_adapters.sources import load
from xbo_adapters.space.encoding import Encoding, fill_inactive
from xbo_adapters.space.values import Config
from xbo_adapters.trial import BestTrial, count_finished_trials
from xbo_plugins._utils.runtime import limit_blas_threads
from xbo_plugins._utils.validation import Options, check_integer, check_options, split_options
from xbo_plugins.decisions import effects, recommendation, selection
from xbo_plugins.explainer import assembly
from xbo_plugins.hypershap.ablation import Ablation
from xbo_plugins.hypershap.bias import OptimizerBias
from xbo_plugins.hypershap.game import Game
from xbo_plugins.hypershap.sensitivity import Sensitivity
from xbo_plugins.hypershap.tunability import Mistunability
from xbo_plugins.results.decisions import Effect, Recommendation, Selection
from xbo_plugins.results.explanation import (
    Baseline,
    Explanation,
    Observations,
    Trust,
)
from xbo_plugins.results.game import GameResult
from xbo_plugins.results.history import Snapshot
from xbo_plugins.results.rule import Guidance, Rule, RuleSet
from xbo_plugins.search.problem import (
    Configs,
    Problem,
    choose_baseline,
    complete_vector,
    encode_and_fill,
)
from xbo_plugins.surrogates.base import is_exact
from xbo_plugins.surrogates.external.estimator import compile_estimator
from xbo_plugins.surrogates.external.function import ObjectiveFunction
from xbo_plugins.surrogates.fitting import fit_surrogate
from xbo_plugins.tntrules.advice import compute_guidance
from xbo_plugins.tntrules.mining import find_rules
from xbo_plugins.uncertainty.acquisition import suggest_verification_trials
from xbo_plugins.uncertainty.estimates import GameEstimator
from xbo_plugins.uncertainty.optimum import suggest_optimum_trials
from xbo_plugins.uncertainty.rule_checks import reconcile_advice, reconcile_rules
from xbo_plugins.uncertainty.trust import assess_trust

# The games that `explain(games=...)` can add, by name.
OPTIONAL_GAMES: dict[str, type[Game]] = {game.name: game for game in (Mistunability, Sensitivity)}


class Explainer:
    """Fits a surrogate to a search once, and then answers any number of queries about it.

    Args:
        source: An Optuna study, a Keras Tuner tuner or oracle, a SMAC facade or runhistory, a path
            or storage URL to a saved one, a table of trials, or a `Run`. It is never changed.
        previous: An explainer of the same search with fewer trials, to warm-start the fit.
        **options: The read options of `load`, and these:
            baseline: Values to measure gains from; else the declared defaults, else the center.
            budget: The fidelity to explain at; by default the highest with enough trials.
            score_bounds: The (low, high) values that the metric cannot pass; either may be None.
            surrogate: "auto", "gp", "forest", "optimizer", or an unfitted scikit-learn regressor.
            seed: Equal seeds give equal results.
            executor: Runs expensive work, such as real optimizers, on its workers.
    """

    estimator: GameEstimator

    @limit_blas_threads()
    def __init__(
        self, source: Any, *, previous: "Explainer | None" = None, **options: Unpack[Options]
    ) -> None:
        check_options(options)
        run, seed = load(source, **split_options(options)[0]), int(options.get("seed", 0))
        baseline, origin = choose_baseline(
            run.encoding, options.get("baseline"), run.defaults, run.defaults_origin
        )
        fit = fit_surrogate(
            run,
            source,
            options.get("surrogate", "auto"),
            options.get("budget"),
            seed,
            previous.estimator.fit if previous else None,
            score_bounds=options.get("score_bounds"),
            baseline=baseline,
        )
        problem = assembly.build_problem(fit, baseline, origin, seed, options.get("executor"))
        self.estimator, self._surrogate_name = GameEstimator(problem, fit), fit.name
        self._notes = assembly.collect_notes(fit, options.get("objective") is not None)

    @classmethod
    def from_function(
        cls,
        f: Callable[[pd.DataFrame], ArrayLike],
        space: ConfigurationSpace,
        *,
        direction: str,
        objective: str = "value",
        baseline: Config | None = None,
        seed: int = 0,
        executor: Executor | None = None,
    ) -> Self:
        """Explain a true objective function.

        Args:
            f: Maps a DataFrame of configurations, NaN where inactive, to values of shape (n_rows,).
            space: The search space.
            direction: "minimize" or "maximize".
            objective: The metric's name in outputs.
            baseline: Values to measure gains from; by default the space's defaults.
            seed: See `Explainer`.
            executor: Evaluates batches of configurations on its workers.
        """
        encoding, metric = Encoding(space), Objective(objective, parse_direction(direction))
        function = ObjectiveFunction(f, encoding, metric, executor)
        problem = assembly.build_problem_without_trials(
            function, encoding, metric, baseline, seed, executor
        )
        return cls._from_estimator(GameEstimator(problem, None), "function")

    @classmethod
    def from_model(
        cls,
        model: Any,
        space: ConfigurationSpace,
        *,
        direction: str,
        objective: str = "value",
        baseline: Config | None = None,
        seed: int = 0,
        executor: Executor | None = None,
    ) -> Self:
        """Explain `model`, a scikit-learn regressor fitted on ConfigSpace vectors.

        The other parameters are those of `from_function`.
        """
        encoding, metric = Encoding(space), Objective(objective, parse_direction(direction))
        inputs = [ModelInput(column, np.asarray) for column in range(len(encoding.axes))]
        surrogate = compile_estimator(model, inputs, metric.to_score)
        problem = assembly.build_problem_without_trials(
            surrogate, encoding, metric, baseline, seed, executor
        )
        return cls._from_estimator(GameEstimator(problem, None), "model")

    @classmethod
    def _from_estimator(
        cls, estimator: GameEstimator, surrogate_name: str, notes: tuple[str, ...] = ()
    ) -> Self:
        explainer = cls.__new__(cls)
        explainer.estimator, explainer._surrogate_name = estimator, surrogate_name
        explainer._notes = notes
        return explainer

    def __repr__(self) -> str:
        return f"Explainer({self.run or self._surrogate_name})"

    @property
    def problem(self) -> Problem:
        """The problem that games and rules are computed on."""
        return self.estimator.problem

    @property
    def run(self) -> Run | None:
        """The search; None for a function or a model."""
        return self.estimator.fit.run if self.estimator.fit else None

    @property
    def budget(self) -> float | None:
        """The explained fidelity; None in a search without budgets."""
        return self.estimator.fit.budget if self.estimator.fit else None

    @cached_property
    def baseline(self) -> Baseline:
        """The configuration that gains are measured from."""
        problem = self.problem
        score, is_measured = self.estimator.get_score(problem.baseline)
        interval = self.estimator.baseline_interval
        return Baseline(
            self._decode_config(problem.baseline),
            problem.objective.to_value(score),
            is_measured or is_exact(problem.surrogate),
            problem.baseline_origin,
            interval and problem.objective.to_range(*interval),
        )

    @cached_property
    def best(self) -> BestTrial:
        """The best trial at the explained budget; without one, the surrogate's optimum."""
        problem, run = self.problem, self.run
        if run and problem.encoding is run.encoding:
            return run.find_best(self.budget)
        if len(rows := np.flatnonzero(problem.encoding.contains(problem.observed))):
            vector = problem.observed[rows[np.argmax(problem.observed_scores[rows])]]
        else:
            assert self.estimator.tunability_values.configs is not None
            vector = self.estimator.tunability_values.configs[-1]
        filled = complete_vector(problem.encoding, vector, problem.baseline)
        value = problem.objective.to_value(self.estimator.get_score(filled)[0])
        return BestTrial(self._decode_config(filled), value)

    @property
    def best_vector(self) -> Floats:
        """`best` as an allowed, filled vector of shape (n_columns,)."""
        encoding = self.problem.encoding
        vector = encoding.encode([self.best.config])[0]
        return complete_vector(encoding, vector, self.problem.baseline)

    @limit_blas_threads()
    def tunability(self) -> GameResult:
        """Attribute the gain of tuning each coalition while the rest stay at the baseline."""
        return self.estimator.tunability

    @limit_blas_threads()
    def mistunability(self) -> GameResult:
        """Attribute the loss, as a negative gain, of setting each coalition to its worst values."""
        return self.estimator.estimate_game(Mistunability(self.problem))

    @limit_blas_threads()
    def sensitivity(self) -> GameResult:
        """Attribute the objective's variance when each coalition is sampled uniformly."""
        return self.estimator.estimate_game(Sensitivity(self.problem))

    @limit_blas_threads()
    def ablation(
        self,
        config: Config | None = None,
        *,
        baselines: Configs | int | None = None,
        weights: Sequence[float] | None = None,
    ) -> GameResult:
        """Attribute a configuration's gain over the baseline to its values.

        Args:
            config: The configuration; by default the best trial's.
            baselines: Several baselines to average over, or how many to sample uniformly.
            weights: One non-negative weight for each baseline.
        """
        return self.estimator.estimate_game(self.build_ablation_game(config, baselines, weights))

    def build_ablation_game(
        self,
        config: Config | None,
        baselines: Configs | int | None,
        weights: Sequence[float] | None,
    ) -> Ablation:
        """Build the game that `ablation` evaluates, from the same parameters."""
        problem, target = self.problem, self._encode_config(config)
        if baselines is None:
            vectors = problem.baseline[None]
        elif isinstance(baselines, Number):
            count = check_integer(baselines, "baselines", min_value=1)
            vectors = problem.encoding.sample(count, problem.create_rng("baselines"))
        else:
            vectors = self._encode_configs(baselines)
        return Ablation(
            problem, target, vectors, None if weights is None else np.asarray(weights, float)
        )

    @limit_blas_threads()
    def optimizer_bias(
        self, optimizer: Any, *, n_trials: int | None = None, ensemble: Sequence[Any] = ()
    ) -> GameResult:
        """Attribute an optimizer's regret, as a negative gain, by running it on each coalition.

        Args:
            optimizer: An Optuna sampler, a SMAC facade, a Keras Tuner tuner or oracle, one of
                `xbo_plugins.optimizers`, or a function of `(loss, space, seed)`.
            n_trials: Its surrogate evaluations for each coalition.
            ensemble: Further optimizers that help to find each coalition's optimum.
        """
        game = OptimizerBias(self.problem, optimizer, n_trials, ensemble)
        return self.estimator.estimate_game(game)

    @limit_blas_threads()
    def rules(self, method: str = "refined", **options: Any) -> RuleSet:
        """Find good ranges as rules, best first; none if the trials support no claim.

        Args:
            method: "refined", or "paper" for the published algorithm.
            **options: See `xbo_plugins.tntrules.mining.find_rules`.
        """
        estimator, is_default = self.estimator, method == "refined" and not options
        rules = (
            estimator.rules if is_default else find_rules(self.problem, method=method, **options)
        )
        if estimator.missing_evidence:
            return RuleSet()
        # Tunability on a true function is too expensive to compute unasked.
        return reconcile_rules(rules, estimator.tunability) if estimator.fit else rules

    @limit_blas_threads()
    def advise(self, config: Config | None = None, rules: RuleSet | None = None) -> Guidance:
        """Advise which hyperparameters of a configuration to tune.

        Args:
            config: The configuration; by default the best trial's.
            rules: The rules to follow; by default those of `rules()`.
        """
        rules = self.rules() if rules is None else rules
        guidance = compute_guidance(self.problem, rules, self._encode_config(config))
        if not self.estimator.fit:
            return guidance
        advice = reconcile_advice(guidance.advice, self.tunability(), is_best=config is None)
        return replace(guidance, advice=advice)

    @limit_blas_threads()
    def predict(self, configs: Configs) -> Floats:
        """Predict the objective.

        Args:
            configs: A DataFrame, a mapping or several. Omitted names take the baseline's values.

        Returns:
            Values in objective units, shape (n_configs,).
        """
        scores = self.problem.compute_scores(self._encode_configs(configs))
        return self.problem.objective.to_value(scores)

    @limit_blas_threads()
    def suggest(
        self, n: int = assembly.SETTINGS.suggestion_count, *, goal: str = "explanation"
    ) -> list[dict[str, Any]]:
        """Return `n` untried configurations to run next.

        Args:
            n: The batch size.
            goal: "explanation" for those that would reduce Tunability's uncertainty most, or
                "optimum" for those that are most likely to improve on the best trial.
        """
        if goal not in ("explanation", "optimum"):
            raise OptionError(f"goal must be 'explanation' or 'optimum', got {goal!r}.")
        select = suggest_optimum_trials if goal == "optimum" else suggest_verification_trials
        vectors = select(self.estimator, check_integer(n, "n", min_value=1))
        return self.problem.encoding.decode(vectors)

    @limit_blas_threads()
    def trust(self) -> Trust:
        """Assess how far the results can be trusted, and what would raise the level."""
        return assess_trust(self.estimator)

    @limit_blas_threads()
    def recommend_config(self) -> Recommendation:
        """Recommend a configuration, with the value to expect and whether to stop the search."""
        return recommendation.recommend_config(self.estimator, self.trust().level)

    @limit_blas_threads()
    def select_hyperparameters(
        self, min_gain_fraction: float = selection.SETTINGS.min_gain_fraction
    ) -> Selection:
        """Select the fewest hyperparameters expected to keep `min_gain_fraction` of the gain."""
        return selection.select_hyperparameters(
            self.estimator, self.trust().level, min_gain_fraction
        )

    def compute_effect(self, name: str, *, config: Config | None = None) -> pd.DataFrame:
        """Predict the objective along one hyperparameter, with the others fixed.

        Args:
            name: The hyperparameter.
            config: The other values. By default the recommended configuration or, if `name` is
                inactive there, the best one in which it is active.

        Returns:
            One row per grid `value`: the predicted `mean` with its 90% interval from `low` to
            `high`, and the `trial_count` of completed configurations nearest to that value.
        """
        return self.build_effect(name, config).to_frame()

    @limit_blas_threads()
    def build_effect(self, name: str, config: Config | None) -> Effect:
        """Build the curve that `compute_effect` tabulates, from the same parameters."""
        start = self._encode_config(self.recommend_config().config if config is None else config)
        return effects.compute_effect(self.estimator, name, start, may_switch_branch=config is None)

    def within(self, rule: Rule) -> Self:
        """Return an explainer on the same fit, restricted to `rule`'s ranges."""
        if not isinstance(rule, Rule):
            raise OptionError(
                f"within takes one rule, such as rules[0], got {type(rule).__name__}."
            )
        estimator = GameEstimator(assembly.restrict_problem(self.problem, rule), self.estimator.fit)
        return self._from_estimator(estimator, self._surrogate_name, self._notes)

    def snapshot(self) -> Snapshot:
        """Return Tunability and the trust level alone, as one entry of a history."""
        result, level = self.tunability(), self.trust().level
        trial_count = count_finished_trials(self.run.counts) if self.run else 0
        return Snapshot(
            trial_count, self.best.value, result.shapley_values, result.intervals, level
        )

    @limit_blas_threads()
    def explain(self, *, games: Sequence[str] = (), rules: RuleSet | None = None) -> Explanation:
        """Compute Tunability, the ablation, the rules, the decisions and the trust level.

        Args:
            games: Further games by name: "mistunability" or "sensitivity".
            rules: Rules found with other options, in place of the default ones.
        """
        game_types = select_optional_games(games)
        problem, fit, run = self.problem, self.estimator.fit, self.run
        rules, tunability = self.rules() if rules is None else rules, self.tunability()
        anchor = self._encode_config(rules[0].anchor) if rules else None
        trust = self.trust()
        recommended = recommendation.recommend_config(self.estimator, trust.level)
        start = fill_inactive(problem.encoding.encode([recommended.config])[0], problem.baseline)
        return Explanation(
            name=run.name if run else "",
            framework=run.framework if run else self._surrogate_name,
            objective=problem.objective.name,
            direction=problem.objective.direction,
            baseline=self.baseline,
            best=self.best,
            tunability=tunability,
            ablation=self.ablation(),
            rules=reconcile_rules(rules, tunability),
            trust=trust,
            notes=self._notes,
            counts=run.counts if run else {},
            hyperparameters=assembly.describe_hyperparameters(problem.encoding),
            budget=self.budget,
            surrogate=self._surrogate_name,
            seed=problem.seed,
            observations=assembly.collect_observations(fit) if fit else Observations(),
            landscape=None
            if anchor is None
            else assembly.compute_slice(problem, tunability, anchor),
            suggestions=tuple(self.suggest()),
            games={game.name: self.estimator.estimate_game(game(problem)) for game in game_types},
            recommendation=recommended,
            selection=selection.select_hyperparameters(self.estimator, trust.level),
            effects=effects.compute_main_effects(self.estimator, start),
        )

    def _encode_configs(self, configs: Configs) -> Floats:
        return encode_and_fill(configs, self.problem.encoding, self.problem.baseline)

    def _encode_config(self, config: Config | None) -> Floats:
        """Return one configuration's filled vector; by default the best one's."""
        if config is None:
            return self.best_vector
        if len(filled := self._encode_configs(config)) != 1:
            raise OptionError(f"config takes one configuration, got {len(filled)}.")
        return filled[0]

    def _decode_config(self, filled: Floats) -> dict[str, Any]:
        """Return the active values of `filled`, shape (n_columns,)."""
        return self.problem.encoding.decode(self.problem.encoding.deactivate(filled[None]))[0]


def select_optional_games(games: Sequence[str]) -> list[type[Game]]:
    """Return the classes that the option `games` names, or raise `OptionError`."""
    names = [games] if isinstance(games, str) else list(games or ())
    if unknown_names := [name for name in names if name not in OPTIONAL_GAMES]:
        raise OptionError(f"games takes {list(OPTIONAL_GAMES)}, got {unknown_names}.")
    return [OPTIONAL_GAMES[name] for name in names]


def explain(source: Any, *, games: Sequence[str] = (), **options: Unpack[Options]) -> Explanation:
    """Explain a search: what was worth tuning, what it gained, and which ranges are good.

    Args:
        source: See `Explainer`. Of several objectives, the first is the default.
        games: Further games by name: "mistunability" or "sensitivity".
        **options: See `Explainer`.
    """
    return Explainer(source, **options).explain(games=games)
