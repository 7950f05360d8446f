"""Logs an explanation to an Optuna study: in full, as a summary, and as artifacts.

The full explanation is split into chunks that fit a system attribute of any storage. Storages
write one attribute at a time, so updates are double-buffered: each goes to the inactive slot, and
takes effect only when all its chunks are present.
"""

import base64
import json
import mimetypes
import tempfile
import uuid
import zlib
from collections.abc import Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from xbo_adapters.errors import SourceError, wrap_parse_errors
from xbo_adapters.sources.optuna.internals import (
    get_artifact_directory,
    get_storage_backend,
    get_system_attrs,
    set_system_attr,
)
from xbo_adapters.trial import count_finished_trials
from xbo_plugins.integration.store import (
    JSON_FILE,
    REPORT_FILE,
    ResultStore,
    Writer,
    get_file_writers,
)

if TYPE_CHECKING:
    from xbo_plugins.results.explanation import Explanation

SUMMARY_KEY = "xbo_explanation"

# MySQL's limit is 65,535 bytes.
_MAX_ATTRIBUTE_BYTES = 60_000
_CHUNK_LENGTH = _MAX_ATTRIBUTE_BYTES - 1_000
_MAX_SUMMARY_NAMES = 32
_SLOTS = ("xbo:explanation:a", "xbo:explanation:b")


class _SlotContent(NamedTuple):
    """A complete update. The maximum is current, so a slow process cannot replace a newer one."""

    trial_count: int
    serial: int
    slot: str
    text: str


class StudyStore(ResultStore):
    """The destinations of a study's explanation.

    Args:
        study: The live study.
        directory: Output directory for the JSON file and the report, if any.
        artifact_store: Artifact store for the same two files, if any.
    """

    def __init__(self, study: Any, directory: Path | None, artifact_store: Any) -> None:
        super().__init__(study)
        self._directory, self._artifact_store = directory, artifact_store

    def count_finished_trials(self) -> int:
        """See `ResultStore.count_finished_trials`."""
        return sum(trial.state.is_finished() for trial in self.source.get_trials(deepcopy=False))

    def read_explanation(self) -> "Explanation | None":
        """See `ResultStore.read_explanation`."""
        return _read_explanation(self.source)

    def get_writers(self) -> Sequence[Writer]:
        """See `ResultStore.get_writers`."""
        from xbo_plugins.optuna.dashboard import write_note, write_plots

        study = self.source
        writers: list[Writer] = [
            partial(write_explanation, study),
            lambda explanation: study.set_user_attr(SUMMARY_KEY, build_summary(explanation)),
        ]
        if self._directory:
            writers += get_file_writers(self._directory)
        if self._artifact_store is not None:
            writers.append(partial(_write_artifacts, study, self._artifact_store))
        if find_spec("optuna_dashboard"):
            writers += [partial(write_note, study), partial(write_plots, study)]
        return writers

    def is_persistent(self) -> bool:
        """See `ResultStore.is_persistent`."""
        from optuna.storages import InMemoryStorage, RDBStorage

        if self._directory:
            return self._directory.is_dir()
        storage = get_storage_backend(self.source)
        if isinstance(storage, RDBStorage) and storage.engine.name == "sqlite":
            return Path(storage.engine.url.database or "").is_file()
        return self._artifact_store is not None or not isinstance(storage, InMemoryStorage)


def logged(study: Any) -> "Explanation":
    """Return what `ExplainCallback` last logged in the live `study`, without any computation."""
    if not hasattr(study, "study_name"):
        raise SourceError(
            f"study must be an optuna.Study, got {type(study).__name__}. Open it with "
            "optuna.load_study, or open a directory's explanation.json with Explanation.load."
        )
    if (explanation := _read_explanation(study)) is None:
        raise SourceError(
            f"No explanation has been logged in the study {study.study_name!r}. Use the callback "
            "in a `with` block, or compute one with xbo.explain."
        )
    return explanation


def write_explanation(study: Any, explanation: "Explanation") -> None:
    """Write `explanation`, compressed, to the inactive slot of `study`'s system attributes."""
    from xbo_plugins.results.storage import to_json

    text = base64.b64encode(zlib.compress(to_json(explanation).encode())).decode()
    chunks = [text[start : start + _CHUNK_LENGTH] for start in range(0, len(text), _CHUNK_LENGTH)]
    current = _read_current_slot(study)
    slot = _SLOTS[current is not None and current.slot == _SLOTS[0]]
    header = {
        "trials": count_finished_trials(explanation.counts),
        "serial": current.serial + 1 if current else 0,
        "id": uuid.uuid4().hex,
        "pieces": len(chunks),
    }
    for index, chunk in enumerate(chunks):
        set_system_attr(study, f"{slot}:{index}", {**header, "text": chunk})


def _read_explanation(study: Any) -> "Explanation | None":
    from xbo_plugins.results.explanation import Explanation

    if (current := _read_current_slot(study)) is None:
        return None
    location = f"The explanation logged in the study {study.study_name!r}"
    with wrap_parse_errors(location):
        compressed = base64.b64decode(current.text)
    try:
        return Explanation.from_json(zlib.decompress(compressed), location)
    except zlib.error as error:
        raise SourceError(f"{location} is damaged. Compute it with xbo.explain.") from error


def _read_current_slot(study: Any) -> _SlotContent | None:
    attributes = get_system_attrs(study)
    return max(filter(None, (_parse_slot(attributes, slot) for slot in _SLOTS)), default=None)


def _parse_slot(attributes: dict[str, Any], slot: str) -> _SlotContent | None:
    """Return the content of `slot`; None if a chunk is missing or belongs to another update."""
    try:
        header = attributes[f"{slot}:0"]
        chunks = [attributes[f"{slot}:{index}"] for index in range(header["pieces"])]
        if any(chunk["id"] != header["id"] for chunk in chunks):
            return None
        text = "".join(chunk["text"] for chunk in chunks)
        return _SlotContent(int(header["trials"]), int(header["serial"]), slot, text)
    except (KeyError, TypeError, ValueError):
        return None


def build_summary(explanation: "Explanation") -> dict[str, Any]:
    """Summarize `explanation` as strict JSON, omitting hyperparameters to fit one attribute."""
    from xbo_plugins.explainer.history import list_objective_results
    from xbo_plugins.results.storage import FORMAT_VERSION

    name_count, results = _MAX_SUMMARY_NAMES, list_objective_results(explanation)
    while True:
        summary = {
            "format_version": FORMAT_VERSION,
            "trials": count_finished_trials(explanation.counts),
            "objectives": [_summarize_objective(result, name_count) for result in results],
        }
        if pareto := explanation.pareto:
            summary["pareto"] = {
                "knee": pareto.knee.trial,
                "front_count": len(pareto.front_trials),
                "conflicts": list(pareto.conflicts)[:name_count],
                "synergies": list(pareto.synergies)[:name_count],
            }
        if not name_count or len(json.dumps(summary, allow_nan=False)) < _MAX_ATTRIBUTE_BYTES:
            return summary
        name_count //= 2


def _summarize_objective(explanation: "Explanation", name_count: int) -> dict[str, Any]:
    from xbo_plugins.results.history import has_converged

    tunability, trust = explanation.tunability, explanation.trust
    names = [] if trust.level == "none" else list(tunability.shapley_values)[:name_count]
    return {
        "name": explanation.objective,
        "direction": explanation.direction,
        "trust": trust.level,
        "reasons": list(trust.reasons),
        "settled": has_converged(explanation.history),
        "baseline": explanation.baseline.value,
        "best": explanation.best.value,
        "tunability": {name: tunability.shapley_values[name] for name in names},
        "intervals": {name: list(tunability.intervals[name]) for name in names},
        **_summarize_decisions(explanation, names),
    }


def _summarize_decisions(explanation: "Explanation", names: Sequence[str]) -> dict[str, Any]:
    recommendation, selection = explanation.recommendation, explanation.selection
    if explanation.trust.level == "none" or not (recommendation and selection):
        return {"should_stop": None}
    return {
        "recommended_trial": recommendation.trial,
        "expected_value": recommendation.expected_value,
        "remaining_gain": list(recommendation.remaining_gain),
        "should_stop": recommendation.should_stop,
        "tuned": [name for name in names if name in selection.tuned],
    }


def _build_artifact_id(study: Any, filename: str) -> str:
    """Return an id that is equal in every process, but distinct for studies of the same name."""

    def hash_time(time: object) -> str:
        return str(uuid.uuid5(uuid.NAMESPACE_URL, f"{study.study_name}/{time}/{filename}"))

    trials = study.get_trials(deepcopy=False)
    start = next(trial.datetime_start for trial in trials if trial.datetime_start)
    if f"artifacts:{hash_time(start)}" in get_system_attrs(study):  # Written by version 0.1.0.
        return hash_time(start)
    # Optuna converts times to the local zone, whose offset is a multiple of 15 minutes.
    return hash_time((start.minute % 15, start.second, start.microsecond))


def _write_artifacts(study: Any, artifact_store: Any, explanation: "Explanation") -> None:
    """Replace both artifacts. `upload_artifact` would add new ones that cannot be unlisted."""
    from optuna.artifacts import FileSystemArtifactStore

    from xbo_plugins.results.storage import write_atomically

    for name in (JSON_FILE, REPORT_FILE):
        artifact_id = _build_artifact_id(study, name)
        with tempfile.TemporaryDirectory() as directory:
            file = explanation.save(Path(directory, name))
            if isinstance(artifact_store, FileSystemArtifactStore):  # Its writes are not atomic.
                path = get_artifact_directory(artifact_store) / artifact_id
                write_atomically(path, file.read_text(encoding="utf-8"))
            else:
                with file.open("rb") as content:
                    artifact_store.write(artifact_id, content)
        metadata = {
            "artifact_id": artifact_id,
            "filename": name,
            "mimetype": mimetypes.guess_type(name)[0],
            "encoding": None,
        }
        set_system_attr(study, f"artifacts:{artifact_id}", json.dumps(metadata))
