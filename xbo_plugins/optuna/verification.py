"""Runs verification trials in an Optuna study."""

import inspect
from collections.abc import Callable
from typing import Any

import optuna
from ConfigSpace import ConfigurationSpace
from optuna.trial import TrialState, create_trial

from xbo_adapters.errors import OptionError, SourceError
from xbo_adapters.sources import load
from xbo_adapters.sources.optuna.internals import (
    copy_study_with_template,
    is_raised_while_sampling,
)
from xbo_adapters.space.forbidden import ForbiddenBeyondBound
from xbo_adapters.trial import VERIFICATION_TAG
from xbo_plugins.integration.verification import (
    DEFAULT_TRIAL_COUNT,
    VERIFICATION_SETTINGS,
    TrialSetupError,
    run_verification,
)
from xbo_plugins.optuna.steering import VerificationSampler
from xbo_plugins.results.explanation import Explanation

Objective = Callable[[optuna.Trial], Any]


def verify(
    study: optuna.Study,
    objective: Objective,
    n_trials: int = DEFAULT_TRIAL_COUNT,
    *,
    metric: str | int | None = None,
    **options: Any,
) -> Explanation:
    """Add the trials that reduce the explanation's uncertainty most, and return the new one.

    The trials are never pruned, have the user attribute "xbo_verification", and do not consume
    the study's waiting trials. Each value lies in the range of its `suggest_*` call, and respects
    a `PartialFixedSampler` and the limits of `narrow`.

    Args:
        study: The live study, which receives the trials.
        objective: The function that the study optimized.
        n_trials: Maximum number of trials to add.
        metric: Name or index of the objective to explain, if the study has several.
        **options: The other options of `Explainer`.

    Raises:
        TrialSetupError: If Optuna rejects a `suggest_*` call, for example for changed choices.
    """
    if not isinstance(study, optuna.Study):
        raise SourceError(
            f"study must be an optuna.Study, got {type(study).__name__}. "
            "Open it with optuna.load_study."
        )
    if not _accepts_trial(objective):
        raise OptionError(
            f"objective must be the function that the study optimized, of one trial, got "
            f"{objective!r}. Choose among several objectives with metric=."
        )
    runner = _TrialRunner(study, objective, load(study, space=options.get("space")).space)
    return run_verification(
        lambda: study,
        runner.run_trial,
        n_trials,
        adjust_config=runner.adjust_config,
        objective=metric,
        **options,
    ).explain()


def _accepts_trial(objective: Any) -> bool:
    try:
        inspect.signature(objective, follow_wrapped=False).bind(None)
    except TypeError:
        return False
    except ValueError:  # Some compiled functions have no signature.
        pass
    return True


class _TrialRunner:
    """Runs single trials through a copy of the study with its own sampler and no pruner.

    Args:
        study: The live study.
        objective: The function that it optimized.
        space: Its space, which identifies the dependent ranges.
    """

    def __init__(
        self, study: optuna.Study, objective: Objective, space: ConfigurationSpace
    ) -> None:
        # "fixed_params" tells exhaustive samplers that the trial is not one of their grid points.
        template = create_trial(
            state=TrialState.RUNNING,
            user_attrs={VERIFICATION_TAG: True},
            system_attrs={"fixed_params": {}},
        )
        trials = study.get_trials(deepcopy=False, states=(TrialState.COMPLETE,))
        self._study, self._objective = copy_study_with_template(study, template), objective
        self._study.sampler = self._sampler = VerificationSampler(study.sampler, len(trials))
        self._study.pruner = optuna.pruners.NopPruner()
        self._dependent_names = {
            clause.bound.axes[0].name
            for clause in space.forbidden_clauses
            if isinstance(clause, ForbiddenBeyondBound)
        }
        self._setup_error: Exception | None = None

    def adjust_config(self, config: dict[str, Any]) -> dict[str, Any]:
        """Predict the values that `config` will run with, from the newest trials' ranges."""
        trials = self._study.get_trials(deepcopy=False, states=(TrialState.COMPLETE,))
        newest, space = trials[-VERIFICATION_SETTINGS.batch_size :], {}
        for name in config.keys() - self._dependent_names:
            declared = [trial.distributions[name] for trial in newest if name in trial.params]
            if declared and all(other == declared[0] for other in declared):
                space[name] = declared[0]
        return self._sampler.adjust_config(config, space)

    def run_trial(self, config: dict[str, Any], _budget: float | None) -> None:
        """Run `config`. An exception of the objective itself only fails the trial."""
        self._sampler.config = config
        self._study.optimize(self._call_objective, n_trials=1, catch=(Exception,))
        if error := self._setup_error:
            raise TrialSetupError(f"{type(error).__name__}: {error}") from error

    def _call_objective(self, trial: optuna.Trial) -> Any:
        try:
            return self._objective(trial)
        except Exception as error:
            self._setup_error = error if is_raised_while_sampling(error) else None
            raise
