"""Optuna: explain a search as it runs, verify the explanation, and narrow the next search."""

from typing import TYPE_CHECKING

from xbo_plugins._utils.imports import build_lazy_getattr

if TYPE_CHECKING:
    from xbo_plugins.optuna.callback import ExplainCallback
    from xbo_plugins.optuna.importance import HyperSHAPImportanceEvaluator
    from xbo_plugins.optuna.narrowing import narrow
    from xbo_plugins.optuna.sampler import ExplainableSampler
    from xbo_plugins.optuna.store import logged
    from xbo_plugins.optuna.verification import verify

__all__ = [
    "ExplainCallback",
    "ExplainableSampler",
    "HyperSHAPImportanceEvaluator",
    "logged",
    "narrow",
    "verify",
]

__getattr__ = build_lazy_getattr(
    __name__,
    {
        "ExplainCallback": ".callback",
        "ExplainableSampler": ".sampler",
        "HyperSHAPImportanceEvaluator": ".importance",
        "logged": ".store",
        "narrow": ".narrowing",
        "verify": ".verification",
    },
    "optuna",
)
