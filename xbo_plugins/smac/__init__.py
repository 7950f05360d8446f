"""SMAC: explain a search as it runs, verify the explanation, and narrow the next search."""

from typing import TYPE_CHECKING

from xbo_plugins._utils.imports import build_lazy_getattr

if TYPE_CHECKING:
    from xbo_plugins.smac.callback import ExplainCallback
    from xbo_plugins.smac.narrowing import narrow
    from xbo_plugins.smac.store import logged
    from xbo_plugins.smac.verification import verify

__all__ = ["ExplainCallback", "logged", "narrow", "verify"]

__getattr__ = build_lazy_getattr(
    __name__,
    {
        "ExplainCallback": ".callback",
        "logged": ".store",
        "narrow": ".narrowing",
        "verify": ".verification",
    },
    "smac",
)
