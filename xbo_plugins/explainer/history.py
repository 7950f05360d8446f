"""The history of an explanation: replayed from a finished search, or extended by a callback."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np

from xbo_adapters.errors import OptionError, SourceError
from xbo_adapters.run import Run
from xbo_adapters.trial import Status
from xbo_plugins._utils.runtime import track_progress
from xbo_plugins._utils.validation import Options, check_integer, split_options
from xbo_plugins.explainer.core import Explainer
from xbo_plugins.results.explanation import Explanation
from xbo_plugins.results.history import Snapshot
from xbo_plugins.surrogates.fitting import get_family


@dataclass(frozen=True)
class HistorySettings:
    """Sizes of a history. Both are heuristic.

    Attributes:
        min_trial_count: Trials before the first replayed snapshot.
        max_snapshots: Most snapshots that a callback keeps, which bounds what it logs.
    """

    min_trial_count: int = 5
    max_snapshots: int = 40


HISTORY_SETTINGS = HistorySettings()


def history(source: Any, points: int = 12, **options: Unpack[Options]) -> tuple[Snapshot, ...]:
    """Replay a search, and return how Tunability changed as trials finished.

    Every snapshot uses the whole search's space and baseline. The last is `explain`'s result.

    Args:
        source: See `Explainer`.
        points: The most snapshots, at evenly spaced trial counts.
        **options: See `Explainer`.
    """
    points = check_integer(points, "points", min_value=1)
    if get_family(options.get("surrogate", "auto")).requires_live_source:
        raise OptionError("An optimizer keeps no earlier models. Use another surrogate.")
    final = Explainer(source, **options)
    assert final.run is not None
    if not final.run.is_chronological:
        raise SourceError(
            "The search did not record the order of its trials, so it has no history. "
            "Use explain for the whole search."
        )
    snapshots, explainer, fit_options = [], None, split_options(options)[1]
    counts = _choose_trial_counts(final.run, points, options.get("budget"))
    for count in track_progress(counts, "History"):
        explainer = Explainer(final.run.truncate(count), previous=explainer, **fit_options)
        snapshots.append(explainer.snapshot())
    return tuple({item.trials: item for item in (*snapshots, final.snapshot())}.values())


def list_objective_results(explanation: Explanation | None) -> Sequence[Explanation]:
    """Return `explanation` and its `others`; empty for None."""
    return (explanation, *explanation.others) if explanation else ()


def extend_history(new: Explanation, earlier: Iterable[Explanation]) -> Explanation:
    """Prepend earlier snapshots to an explanation's history.

    Args:
        new: An explanation whose history ends with its own snapshot.
        earlier: Explanations of the same search. Those with another objective or baseline are
            skipped.
    """
    by_trial_count = {
        snapshot.trials: snapshot
        for explanation in earlier
        if _is_comparable(explanation, new)
        for snapshot in explanation.history
        if snapshot.trials < new.history[-1].trials
    }
    snapshots = [*(by_trial_count[count] for count in sorted(by_trial_count)), new.history[-1]]
    while len(snapshots) > HISTORY_SETTINGS.max_snapshots:
        # The square root keeps more snapshots early in the search, where they change most.
        positions = np.sqrt([snapshot.trials for snapshot in snapshots])
        del snapshots[1 + int(np.argmin(positions[2:] - positions[:-2]))]
    return replace(new, history=tuple(snapshots))


def _is_comparable(old: Explanation, new: Explanation) -> bool:
    """Whether the objective and the baseline are equal. A space that grew keeps its baseline."""
    names = old.baseline.keys() & new.baseline.keys()
    has_same_baseline = all(old.baseline[name] == new.baseline[name] for name in names)
    return has_same_baseline and (old.objective, old.direction) == (new.objective, new.direction)


def _choose_trial_counts(run: Run, points: int, budget: float | None) -> list[int]:
    """Return evenly spaced counts below the total, from the first completed trial on."""
    is_usable = run.statuses == Status.COMPLETE
    if budget is not None:
        is_usable &= np.array([trial.budget or 0 for trial in run.records]) >= budget
    min_count = max(int(np.argmax(is_usable)) + 1, HISTORY_SETTINGS.min_trial_count)
    counts = np.unique(np.linspace(0, len(run.records), points + 1).round().astype(int))
    return [int(count) for count in counts[:-1] if count >= min_count]
