"""Reduces an explanation's uncertainty with batches of real trials, in any framework."""

import logging
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Unpack

from xbo_adapters.errors import XboError
from xbo_adapters.trial import Status
from xbo_plugins._utils.runtime import track_progress
from xbo_plugins._utils.validation import Options, check_all_hyperparameters, check_integer
from xbo_plugins.explainer.core import Explainer
from xbo_plugins.results.explanation import Trust
from xbo_plugins.uncertainty.acquisition import suggest_probes

DEFAULT_TRIAL_COUNT = 32

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class VerificationSettings:
    """Constants of the verification loop.

    Attributes:
        batch_size: Trials between refits. Heuristic; the claims benchmark uses it.
        target_error: Expected error, as a fraction of the total gain, at which verification
            stops. Heuristic; the claims benchmark uses it.
        max_consecutive_failures: This many failures indicate a broken objective, and further
            trials would only add failed ones to the search. Heuristic, not tuned. Until one
            trial has succeeded, the limit is `batch_size`.
        candidate_count: Suggestions considered when the search cannot run the first ones
            unchanged. Time bound.
    """

    batch_size: int = 4
    target_error: float = 0.06
    max_consecutive_failures: int = 12
    candidate_count: int = 32


VERIFICATION_SETTINGS = VerificationSettings()


AdjustConfig = Callable[[dict[str, Any]], dict[str, Any]]


class TrialSetupError(XboError):
    """A verification trial failed outside the user's objective, so every further one would too.

    A framework's `run_trial` raises it, which ends verification at once. Finished trials are kept.
    The only argument describes the cause, such as the exception's type and message.
    """

    def __str__(self) -> str:
        return (
            f"Verification stopped, because a trial could not be set up: {self.args[0]} "
            "Check that the objective and its arguments are those of the search, or run the "
            "configurations of Explainer.suggest() yourself."
        )


def find_framework_error(traceback: str | None, path_pattern: str) -> str | None:
    """Return the error of a formatted `traceback` if the framework raised it, not the objective.

    That is the case if the path of the innermost frame matches the regex `path_pattern`.
    """
    paths = re.findall(r'^  File "(.*)", line \d+', traceback or "", re.MULTILINE)
    if not (traceback and paths and re.search(path_pattern, paths[-1])):
        return None
    lines = traceback.rpartition(paths[-1])[2].splitlines()[1:]
    return " ".join(line for line in lines if not line.startswith(" ")).rstrip(". ") + "."


class VerificationTrial(NamedTuple):
    """A trial to run.

    Attributes:
        config: Values of the active hyperparameters.
        budget: The fidelity, if the search has one.
    """

    config: dict[str, Any]
    budget: float | None


def meets_error_target(trust: Trust) -> bool:
    """Return whether `trust` is high enough that further trials are unnecessary."""
    error, target_error = trust.expected_error, VERIFICATION_SETTINGS.target_error
    return trust.level == "good" and error is not None and error <= target_error


def iter_verification_trials(
    get_source: Callable[[], Any],
    n_trials: int,
    *,
    adjust_config: AdjustConfig | None = None,
    **options: Unpack[Options],
) -> Iterator[VerificationTrial]:
    """Iterate over trials to run. Record each in the search before requesting the next.

    Args:
        get_source: Returns the search in its current state.
        n_trials: Maximum number of trials.
        adjust_config: Maps a suggestion to the configuration that the search would run for it.
            A suggestion that maps to an existing trial is skipped.
        **options: The options of `Explainer`. Invalid ones raise here, before any trial runs.
    """
    n_trials = check_integer(n_trials, "n_trials", min_value=0)
    check_all_hyperparameters(options)
    explainer = Explainer(get_source(), **options)
    trials = _generate_trials(explainer, get_source, n_trials, adjust_config, options)
    return iter(track_progress(trials, "Verifying", n_trials))


def run_verification(
    get_source: Callable[[], Any],
    run_trial: Callable[[dict[str, Any], float | None], object],
    n_trials: int = DEFAULT_TRIAL_COUNT,
    *,
    adjust_config: AdjustConfig | None = None,
    **options: Unpack[Options],
) -> Explainer:
    """Call `run_trial(config, budget)` per verification trial, then refit without a warm start.

    `run_trial` records a failure of the objective as a failed trial, and raises `TrialSetupError`
    for any other. See `iter_verification_trials` for the other parameters.
    """
    trials = iter_verification_trials(get_source, n_trials, adjust_config=adjust_config, **options)
    for trial in trials:
        run_trial(*trial)
    return Explainer(get_source(), **options)


def _generate_trials(
    explainer: Explainer,
    get_source: Callable[[], Any],
    remaining_count: int,
    adjust_config: AdjustConfig | None,
    options: Options,
) -> Iterator[VerificationTrial]:
    failure_count, max_failure_count = 0, VERIFICATION_SETTINGS.batch_size
    while remaining_count:
        batch_size = min(VERIFICATION_SETTINGS.batch_size, remaining_count)
        configs = _select_batch(explainer, batch_size, adjust_config)
        yield from (VerificationTrial(config, explainer.budget) for config in configs)
        remaining_count -= len(configs)
        if not (configs and remaining_count):
            return
        previous, explainer = explainer, Explainer(get_source(), previous=explainer, **options)
        has_progress = _count_nonfailed_trials(explainer) > _count_nonfailed_trials(previous)
        failure_count = 0 if has_progress else failure_count + len(configs)
        if has_progress:
            max_failure_count = VERIFICATION_SETTINGS.max_consecutive_failures
        if failure_count >= max_failure_count:
            _logger.warning(
                "Verification stopped after %d consecutive failed trials. Check that the "
                "objective and its arguments are those of the search.",
                failure_count,
            )
            return


def _select_batch(
    explainer: Explainer, batch_size: int, adjust_config: AdjustConfig | None
) -> list[dict[str, Any]]:
    """Return up to `batch_size` suggestions, adjusted, of which none duplicates a trial.

    Once the error target is met, only the probes remain, which the expected error cannot replace.
    """
    if is_accurate := meets_error_target(explainer.trust()):
        configs = explainer.problem.encoding.decode(suggest_probes(explainer.estimator))
    else:
        configs = explainer.suggest(batch_size)
    if adjust_config is None or all(adjust_config(config) == config for config in configs):
        return configs[:batch_size]
    assert explainer.run is not None
    tried = [trial.config for trial in explainer.run.records]
    batch: list[dict[str, Any]] = []
    if not is_accurate:
        configs = explainer.suggest(VERIFICATION_SETTINGS.candidate_count)
    for config in map(adjust_config, configs):
        if config not in tried and config not in batch:
            batch.append(config)
    return batch[:batch_size]


def _count_nonfailed_trials(explainer: Explainer) -> int:
    assert explainer.run is not None
    return len(explainer.run.records) - explainer.run.counts.get(Status.FAILED, 0)
