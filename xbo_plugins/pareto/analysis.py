"""Assembles a `ParetoExplanation` from one fit for each objective."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from xbo_adapters.arrays import Floats
from xbo_adapters.errors import SourceError
from xbo_adapters.space.encoding import label_unique_rows
from xbo_plugins._utils.formatting import format_number
from xbo_plugins._utils.runtime import limit_blas_threads
from xbo_plugins.pareto.effects import find_effects
from xbo_plugins.pareto.front import RankedTrials, compute_extents
from xbo_plugins.pareto.models import ObjectiveModel, get_fit
from xbo_plugins.pareto.rules import FrontRuleMiner
from xbo_plugins.pareto.settings import SETTINGS
from xbo_plugins.pareto.weighting import WeightedGames
from xbo_plugins.results.pareto import (
    ParetoExplanation,
    ParetoObjective,
    ParetoRule,
    ParetoTrial,
    WeightedTunability,
)
from xbo_plugins.uncertainty.estimates import GameEstimator
from xbo_plugins.uncertainty.trust import assess_trust


@dataclass(frozen=True, eq=False)
class ParetoAnalysis:
    """The parts of a trade-off, each computed when first used.

    Attributes:
        estimators: One for each of at least two objectives, on one space and baseline.
    """

    estimators: Sequence[GameEstimator]

    @cached_property
    def trials(self) -> RankedTrials:
        """The configurations that every objective measured."""
        return RankedTrials.from_problems([estimator.problem for estimator in self.estimators])

    @property
    def has_trials(self) -> bool:
        """Whether any configuration was measured in every objective."""
        try:
            return self.trials.front_count > 0
        except SourceError:
            return False

    @cached_property
    def models(self) -> list[ObjectiveModel]:
        """The model of each objective."""
        return [ObjectiveModel.from_estimator(x, index) for index, x in enumerate(self.estimators)]

    @cached_property
    def extents(self) -> Floats:
        """The front's extent in model scores, shape (k,); infinite without evidence."""
        pairs = zip(self.models, self.trials.scores.T, strict=True)
        scores = np.column_stack([model.to_model_scores(column) for model, column in pairs])
        lacks_evidence = [bool(estimator.missing_evidence) for estimator in self.estimators]
        return np.where(lacks_evidence, np.inf, compute_extents(scores, self.trials.front_count))

    @cached_property
    def rules(self) -> tuple[ParetoRule, ...]:
        """See `ParetoExplanation.rules`."""
        return self._miner.find_rules() if np.isfinite(self.extents).any() else ()

    @cached_property
    def region(self) -> ParetoRule | None:
        """See `ParetoExplanation.region`."""
        return (
            self._miner.enclose_rules(self.rules, self.trials.find_knee()) if self.rules else None
        )

    @limit_blas_threads()
    def explain(self) -> ParetoExplanation:
        """Compute every part."""
        fit, trials = get_fit(self.estimators[0]), self._describe_trials()
        games = WeightedGames(self.estimators, self.trials)
        weightings = games.list_default_weights() if np.isfinite(self.extents).all() else []
        objectives = [
            ParetoObjective(
                name=model.objective.name,
                direction=model.objective.direction,
                trust=trust.level,
                reasons=trust.reasons,
                scale=float(scale),
                log=model.log,
            )
            for model, trust, scale in zip(
                self.models, map(assess_trust, self.estimators), games.scales, strict=True
            )
        ]
        return ParetoExplanation(
            name=fit.run.name,
            framework=fit.run.framework,
            objectives=tuple(objectives),
            trials=trials,
            config_count=len(self.trials.scores),
            knee=trials[self.trials.find_knee()],
            hypervolume=self.trials.compute_hypervolume(),
            effects=find_effects(self.models, self.trials, self.extents),
            rules=self.rules,
            region=self.region,
            tunabilities=tuple(
                WeightedTunability(weights, games.compute_tunability(weights))
                for weights in weightings
            ),
            budget=fit.budget,
            notes=self._collect_notes(),
            _compute_game=games.compute_tunability,
        )

    @cached_property
    def _miner(self) -> FrontRuleMiner:
        return FrontRuleMiner(self.models, self.trials, self.extents)

    def _describe_trials(self) -> tuple[ParetoTrial, ...]:
        """Describe the front and the trials nearest to it, in the order of `trials`."""
        fit, problem = get_fit(self.estimators[0]), self.estimators[0].problem
        vectors = self.trials.vectors[: self.trials.front_count + SETTINGS.max_dominated_trials]
        aggregated = fit.run.evidence
        rows = np.flatnonzero(aggregated.has_valid_score & fit.observations.is_at_budget)
        first_rows, labels = label_unique_rows(np.vstack([aggregated.vectors[rows], vectors]))
        indices = aggregated.trial_indices[rows[first_rows[labels[len(rows) :]]]]
        filled = self.trials.fill_rows(np.arange(len(vectors)), problem)
        quantiles = {x.objective.name: x.predict_retraining(filled).T.tolist() for x in self.models}
        values = {
            model.objective.name: model.objective.to_value(scores).tolist()
            for model, scores in zip(self.models, self.trials.scores.T, strict=True)
        }
        return tuple(
            ParetoTrial(
                trial=record.id,
                # Decoding rounds floats, so those are taken from the trial.
                config={
                    name: float(record.config[name]) if isinstance(value, float) else value
                    for name, value in config.items()
                },
                values={name: column[row] for name, column in values.items()},
                expected_values={name: table[row][1] for name, table in quantiles.items()},
                intervals={
                    name: (table[row][0], table[row][2]) for name, table in quantiles.items()
                },
                is_on_front=row < self.trials.front_count,
            )
            for row, config in enumerate(problem.encoding.decode(vectors))
            for record in [fit.run.records[indices[row]]]
        )

    def _collect_notes(self) -> tuple[str, ...]:
        fit, config_count = get_fit(self.estimators[0]), len(self.trials.scores)
        notes = [note for estimator in self.estimators for note in get_fit(estimator).run.notes]
        if (trial_count := len(fit.run.records)) > config_count:
            budget = "" if fit.budget is None else f" at budget {format_number(fit.budget)}"
            notes.append(
                f"The {trial_count:,} trials include {config_count:,} distinct configurations that "
                f"completed{budget} with a value for every objective. Only those are ranked."
            )
        return tuple(dict.fromkeys(notes))
