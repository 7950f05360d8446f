"""Tunability as an Optuna importance evaluator."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Unpack

import numpy as np
import optuna
from optuna.importance import BaseImportanceEvaluator
from optuna.trial import FrozenTrial, TrialState

from xbo_adapters.errors import OptionError
from xbo_adapters.objective import Direction, Objective, parse_direction
from xbo_adapters.run import Run
from xbo_adapters.sources import load
from xbo_adapters.trial import Status
from xbo_plugins._utils.validation import Options, check_options, split_options
from xbo_plugins.explainer.core import Explainer
from xbo_plugins.surrogates.fitting import get_family

_logger = logging.getLogger(__name__)

Target = Callable[[FrozenTrial], float]
_TARGET_NAME = "the target"


class HyperSHAPImportanceEvaluator(BaseImportanceEvaluator):
    """Importance as the gain from tuning a parameter: its Tunability Shapley value.

    Args:
        **options: The options of `Explainer`.
    """

    def __init__(self, **options: Unpack[Options]) -> None:
        check_options(options)
        self._options = options

    def evaluate(
        self, study: optuna.Study, params: list[str] | None = None, *, target: Target | None = None
    ) -> dict[str, float]:
        """Compute the importance of each parameter.

        Args:
            study: The study to explain.
            params: The parameters to report. The others are still players in the game.
            target: Maps a trial to the value to explain. One of the study's objectives keeps its
                direction. Any other target is minimized, as in Optuna's evaluators, unless the
                `direction` option is given.

        Returns:
            Gains in objective units, in descending order; empty without a completed trial, or if
            the trust level is "none".
        """
        options = self._options
        if not study.get_trials(deepcopy=False, states=(TrialState.COMPLETE,)):
            return {}
        run = load(study, space=options.get("space"))
        names = list(run.space) if params is None else params
        if isinstance(names, str) or not set(names) <= set(run.space):
            raise OptionError(f"params must be a sublist of {list(run.space)}, got {params!r}.")
        if not names:
            return {}
        if target is not None:
            run = _select_target(run, study, target, options.get("direction"))
            options = options | Options(objective=run.objective_index)
        elif len(run.objectives) > 1 and options.get("objective") is None:
            raise OptionError(
                "The study has several objectives. Choose one, as in target=lambda t: t.values[0]."
            )
        selected = run if target else load(study, **split_options(options)[0])
        if Status.COMPLETE not in selected.counts:  # Every score is infinite or infeasible.
            return {}
        family = get_family(options.get("surrogate", "auto"))
        use_live_study = family.requires_live_source and run.objective != _TARGET_NAME
        # A user attribute or the duration is not in `run`.
        explainer = Explainer(study if use_live_study or target is None else run, **options)
        if (trust := explainer.trust()).level == "none":
            _logger.warning("No parameter importance is supported. %s", " ".join(trust.reasons))
            return {}  # Optuna would normalize zeros to equal importances.
        values = explainer.tunability().shapley_values
        gains = {name: max(values.get(name, 0.0), 0.0) for name in names}
        return dict(sorted(gains.items(), key=lambda item: -item[1]))


def _select_target(run: Run, study: optuna.Study, target: Target, direction: str | None) -> Run:
    """Return `run` with `target` as its objective."""
    complete_trials = study.get_trials(deepcopy=False, states=(TrialState.COMPLETE,))
    targets = {str(trial.number): float(target(trial)) for trial in complete_trials}
    complete_records = [trial for trial in run.records if trial.id in targets]
    target_values = np.array([targets[trial.id] for trial in complete_records])
    inferred_direction: Direction = "minimize"
    for index, objective in enumerate(run.objectives):
        values = np.array([trial.values[index] for trial in complete_records])
        if np.array_equal(values, target_values) and direction in (None, objective.direction):
            return run.select(index)
        # A monotonic transform of an objective, such as its log, has the same best trials.
        for sign in (1, -1):
            if np.array_equal(
                np.argsort(values, stable=True), np.argsort(sign * target_values, stable=True)
            ):
                inferred_direction = (
                    "maximize" if objective.to_score(float(sign)) > 0 else "minimize"
                )
    records = tuple(
        replace(trial, values=(targets[trial.id],) if trial.id in targets else ())
        for trial in run.records
    )
    objective = Objective(_TARGET_NAME, parse_direction(direction or inferred_direction))
    return replace(run, records=records, objectives=(objective,), objective_index=0)
