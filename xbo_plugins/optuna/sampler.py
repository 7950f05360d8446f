"""An Optuna sampler whose trials find the optimum and support its explanation."""

import logging
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler, TPESampler
from optuna.trial import FrozenTrial, TrialState

from xbo_adapters.errors import OptionError
from xbo_adapters.sources.optuna.internals import get_all_trials
from xbo_adapters.sources.optuna.reader import distribution_to_domain
from xbo_adapters.space.axis import Axis, ChoiceAxis, NumberAxis
from xbo_adapters.space.domains import ChoiceDomain
from xbo_adapters.space.values import Config, to_builtin
from xbo_adapters.trial import VERIFICATION_TAG
from xbo_plugins._utils.runtime import limit_blas_threads
from xbo_plugins._utils.validation import check_integer, check_options
from xbo_plugins.integration.planning import sample_spread_value
from xbo_plugins.optuna.planning import Plan, StudyPlanner, read_plan
from xbo_plugins.optuna.steering import VerificationSampler

_logger = logging.getLogger(__name__)


class ExplainableSampler(BaseSampler):
    """Bayesian optimization that spends a share of its trials on verifying the explanation.

    Its state is the study, so a search can be resumed, or shared by threads and processes.
    Verification trials have the user attribute "xbo_verification".

    Args:
        base_sampler: Optimizes in place of the built-in Gaussian process, so that this sampler only
            inserts the verification trials.
        baseline: Values to measure gains from, such as the defaults. They are the first trial that
            is not enqueued, and the default baseline of the study's explanations. Omitted
            hyperparameters take the center of their range.
        verification_fraction: The largest share of verification trials, from 0 to below 1. The
            share falls once trust is "good".
        seed: Equal seeds give equal serial searches, if `base_sampler` is seeded too.

    Raises:
        OptionError: If an argument is invalid.
    """

    def __init__(
        self,
        *,
        base_sampler: BaseSampler | None = None,
        baseline: Config | None = None,
        verification_fraction: float = 0.25,
        seed: int | None = None,
    ) -> None:
        verification_fraction = to_builtin(verification_fraction)
        if base_sampler is not None and not isinstance(base_sampler, BaseSampler):
            raise OptionError(
                "base_sampler must be an instance of an Optuna sampler, such as TPESampler(), "
                f"got {base_sampler!r}."
            )
        if not (isinstance(verification_fraction, int | float) and 0 <= verification_fraction < 1):
            raise OptionError(
                f"verification_fraction must be >= 0 and < 1, got {verification_fraction!r}."
            )
        check_options({"baseline": baseline})
        self._base_sampler, self._verification_fraction = base_sampler, verification_fraction
        values = {} if baseline is None else dict(baseline)
        self._baseline = {name: to_builtin(value) for name, value in values.items()}
        entropy: Any = np.random.SeedSequence().entropy
        self._seed = check_integer(entropy if seed is None else seed, "seed", min_value=0)
        self._delegate = base_sampler or TPESampler(seed=self._seed % 2**32)
        self._steering = VerificationSampler(self._delegate, self._seed % 2**32)
        self._has_logged_error = False
        self._reset_cache()

    def __getstate__(self) -> dict[str, Any]:
        cache_names = ("_lock", "_planner", "_study_key")
        return {name: value for name, value in vars(self).items() if name not in cache_names}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._reset_cache()
        vars(self).update(state)

    def reseed_rng(self) -> None:
        """See `BaseSampler.reseed_rng`. Our own random streams differ by trial number already."""
        self._delegate.reseed_rng()

    def before_trial(self, study: optuna.Study, trial: FrozenTrial) -> None:
        """See `BaseSampler.before_trial`."""
        self._plans.pop((study.study_name, trial.number), None)
        if self._get_plan(study, trial).kind == "delegated":
            self._delegate.before_trial(study, trial)

    def infer_relative_search_space(
        self, study: optuna.Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        """See `BaseSampler.infer_relative_search_space`.

        A plan is chosen jointly, but applied by `sample_independent`, which sees the live range.
        """
        if self._get_plan(study, trial).kind == "delegated":
            return self._delegate.infer_relative_search_space(study, trial)
        return {}

    def sample_relative(
        self, study: optuna.Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        """See `BaseSampler.sample_relative`."""
        if self._get_plan(study, trial).kind == "delegated":
            return self._delegate.sample_relative(study, trial, search_space)
        return {
            name: self.sample_independent(study, trial, name, distribution)
            for name, distribution in search_space.items()
        }

    def sample_independent(
        self,
        study: optuna.Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        """See `BaseSampler.sample_independent`."""
        plan, sampler = self._get_plan(study, trial), self._delegate
        if plan.kind != "delegated":
            try:
                return self._choose_value(study, trial, plan, param_name, param_distribution)
            except Exception:
                self._log_error()
                sampler = TPESampler(seed=int(self._create_rng(trial, param_name).integers(2**32)))
        return sampler.sample_independent(study, trial, param_name, param_distribution)

    def after_trial(
        self,
        study: optuna.Study,
        trial: FrozenTrial,
        state: TrialState,
        values: Sequence[float] | None,
    ) -> None:
        """See `BaseSampler.after_trial`. The base sampler evaluates its constraints here."""
        self._plans.pop((study.study_name, trial.number), None)
        self._delegate.after_trial(study, trial, state, values)

    def _reset_cache(self) -> None:
        self._lock = threading.RLock()
        self._plans: dict[tuple[str, int], Plan] = {}
        self._planner: StudyPlanner | None = None
        self._study_key: object = None

    def _create_rng(self, trial: FrozenTrial, purpose: str = "") -> np.random.Generator:
        """Create a stream per trial, so that workers and resumed searches can share a seed."""
        return np.random.default_rng([self._seed, trial.number, *purpose.encode()])

    def _get_plan(self, study: optuna.Study, trial: FrozenTrial) -> Plan:
        key = study.study_name, trial.number
        if key not in self._plans:
            with self._lock, limit_blas_threads():
                try:
                    self._plans[key] = self._plan_trial(study, trial)
                except Exception:
                    self._log_error()
                    self._plans[key] = Plan("delegated")
        return self._plans[key]

    def _plan_trial(self, study: optuna.Study, trial: FrozenTrial) -> Plan:
        if plan := read_plan(trial):  # A retry, or a trial that another process has started.
            return plan
        if VERIFICATION_TAG in trial.user_attrs:  # `verify` chooses the values.
            return Plan("verification")
        # The first trial's start time distinguishes studies that have the same name.
        study_key = study.study_name, get_all_trials(study)[0].datetime_start
        if self._planner is None or study_key != self._study_key:
            is_optimizing, seed = self._base_sampler is None, self._seed % 2**32
            self._planner = StudyPlanner(
                study, self._baseline, self._verification_fraction, is_optimizing, seed
            )
            self._study_key = study_key
        return self._planner.plan_trial(study, trial, self._create_rng(trial))

    def _choose_value(
        self,
        study: optuna.Study,
        trial: FrozenTrial,
        plan: Plan,
        name: str,
        distribution: BaseDistribution,
    ) -> Any:
        """Return the value nearest to `plan`'s that `distribution` and the base sampler allow."""
        config = plan.config or {}
        if distribution.single():
            return self._steering.sample_independent(study, trial, name, distribution)
        if name in config and plan.kind != "baseline":
            value = config[name]
        elif plan.is_verification:
            value = self._get_baseline_value(_build_axis(name, distribution), plan)
        else:
            with self._lock:
                others = self._planner.list_configs(study, trial) if self._planner else []
            axis, rng = _build_axis(name, distribution), self._create_rng(trial, name)
            value = sample_spread_value(axis, trial.params, others, rng)
        adjusted = self._steering.adjust_config({name: value}, {name: distribution})
        if name in adjusted:
            return adjusted[name]
        return self._steering.sample_independent(study, trial, name, distribution)

    def _get_baseline_value(self, axis: Axis, plan: Plan) -> Any:
        """Return the baseline's value if `axis` allows it, else the center."""
        if axis.name in self._baseline:
            if axis.is_value_allowed(value := self._baseline[axis.name]):
                return value
            if plan.kind == "baseline":
                _logger.warning(
                    "baseline has %s=%r, but the objective allows %s. Its center is used instead.",
                    *(axis.name, value, axis.allowed_domain),
                )
        return axis.decode(np.array([axis.center]))[0]

    def _log_error(self) -> None:
        if not self._has_logged_error:
            self._has_logged_error = True
            _logger.exception(
                "ExplainableSampler failed, so %s samples this trial. The search continues, and "
                "further errors are not logged.",
                self._delegate,
            )


def _build_axis(name: str, distribution: BaseDistribution) -> Axis:
    domain = distribution_to_domain(distribution)
    if isinstance(domain, ChoiceDomain):
        return ChoiceAxis(name, domain.choices, False, tuple(range(len(domain.choices))))
    return NumberAxis(name, domain.low, domain.high, domain.log, domain.integer, domain.step)
