"""Explain hyperparameter searches: what was worth tuning, and which ranges are good."""

from typing import TYPE_CHECKING

from xbo_plugins._utils.imports import build_lazy_getattr
from xbo_plugins._version import __version__ as __version__

if TYPE_CHECKING:
    from xbo_adapters.errors import XboError
    from xbo_adapters.run import Run
    from xbo_adapters.sources import load
    from xbo_plugins.explainer.comparison import compare_runs
    from xbo_plugins.explainer.core import Explainer, explain
    from xbo_plugins.explainer.history import history
    from xbo_plugins.explainer.multirun import across
    from xbo_plugins.explainer.objectives import explain_each
    from xbo_plugins.explainer.pareto import explain_pareto
    from xbo_plugins.results.comparison import RunComparison
    from xbo_plugins.results.decisions import Recommendation, Selection
    from xbo_plugins.results.explanation import Explanation, MultiRunExplanation
    from xbo_plugins.results.game import GameResult
    from xbo_plugins.results.pareto import ParetoExplanation
    from xbo_plugins.results.rule import Rule

__all__ = [
    "Explainer",
    "Explanation",
    "GameResult",
    "MultiRunExplanation",
    "ParetoExplanation",
    "Recommendation",
    "Rule",
    "Run",
    "RunComparison",
    "Selection",
    "XboError",
    "across",
    "compare_runs",
    "explain",
    "explain_each",
    "explain_pareto",
    "history",
    "load",
]

__getattr__ = build_lazy_getattr(
    __name__,
    {
        "Explainer": "xbo_plugins.explainer.core",
        "explain": "xbo_plugins.explainer.core",
        "explain_each": "xbo_plugins.explainer.objectives",
        "Explanation": "xbo_plugins.results.explanation",
        "MultiRunExplanation": "xbo_plugins.results.explanation",
        "GameResult": "xbo_plugins.results.game",
        "across": "xbo_plugins.explainer.multirun",
        "history": "xbo_plugins.explainer.history",
        "Recommendation": "xbo_plugins.results.decisions",
        "Selection": "xbo_plugins.results.decisions",
        "explain_pareto": "xbo_plugins.explainer.pareto",
        "ParetoExplanation": "xbo_plugins.results.pareto",
        "compare_runs": "xbo_plugins.explainer.comparison",
        "RunComparison": "xbo_plugins.results.comparison",
        "Rule": "xbo_plugins.results.rule",
        "Run": "xbo_adapters.run",
        "load": "xbo_adapters.sources",
        "XboError": "xbo_adapters.errors",
        **{name: f".{name}" for name in ("keras_tuner", "optimizers", "optuna", "smac")},
    },
)


def __dir__() -> list[str]:
    """List the lazily loaded names, for completion in a notebook."""
    return __all__
