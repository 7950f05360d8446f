"""Opens a saved result of any type."""

import os

from xbo_plugins.results import storage
from xbo_plugins.results.base import PersistentResult
from xbo_plugins.results.comparison import RunComparison
from xbo_plugins.results.decisions import Recommendation, Selection
from xbo_plugins.results.explanation import Explanation, MultiRunExplanation
from xbo_plugins.results.pareto import ParetoExplanation

_RESULT_TYPES: dict[str, type[PersistentResult]] = {
    result_type.__name__: result_type
    for result_type in (
        Explanation,
        MultiRunExplanation,
        ParetoExplanation,
        RunComparison,
        Recommendation,
        Selection,
    )
}


def load_result(path: str | os.PathLike[str]) -> PersistentResult:
    """Load whichever type of result the JSON file `path` contains."""
    origin = repr(str(path))
    document = storage.parse_document(storage.read_file(path), origin)
    return storage.validate_document(
        document, _RESULT_TYPES[storage.get_type_name(document)], origin
    )
