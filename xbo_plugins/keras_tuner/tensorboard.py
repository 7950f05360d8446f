"""Writes the explanation to TensorBoard, as a separate run next to those of the trials."""

import posixpath
import time
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.plugins.scalar.summary_v2 import scalar_pb
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.event_file_writer import EventFileWriter

from xbo_adapters.trial import count_finished_trials
from xbo_plugins._utils.formatting import escape_unprintable
from xbo_plugins.explainer.history import list_objective_results
from xbo_plugins.integration.store import SUBDIRECTORY
from xbo_plugins.results.explanation import Explanation


def write_events(explanation: Explanation, log_dir: str) -> None:
    """Write `explanation` under `log_dir`/xbo, with the number of finished trials as the step."""
    step = count_finished_trials(explanation.counts)
    # TensorFlow's summary writer would modify its global state.
    with closing(EventFileWriter(posixpath.join(log_dir, SUBDIRECTORY))) as writer:
        for summary in _iter_summaries(explanation):
            writer.add_event(Event(wall_time=time.time(), step=step, summary=summary))


def _iter_summaries(explanation: Explanation) -> Iterator[Any]:
    yield text_pb("explanation", explanation.to_markdown())
    for result in list_objective_results(explanation):
        if result.trust.level != "none":
            objective = escape_unprintable(result.objective)
            for name, gain in result.tunability.shapley_values.items():
                yield scalar_pb(f"tunability of {objective}/{escape_unprintable(name)}", gain)
            yield scalar_pb(f"trust in {objective}/expected error", result.trust.expected_error)
            if recommendation := result.recommendation:
                tag = f"recommendation for {objective}"
                yield scalar_pb(f"{tag}/expected value", recommendation.expected_value)
                yield scalar_pb(f"{tag}/most remaining gain", recommendation.remaining_gain[1])
