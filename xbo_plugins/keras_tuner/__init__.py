"""Keras Tuner: explain a search as it runs, verify the explanation, and narrow the next search."""

from typing import TYPE_CHECKING

from xbo_plugins._utils.imports import build_lazy_getattr

if TYPE_CHECKING:
    from xbo_plugins.keras_tuner.callback import attach
    from xbo_plugins.keras_tuner.narrowing import narrow
    from xbo_plugins.keras_tuner.store import logged
    from xbo_plugins.keras_tuner.verification import verify

__all__ = ["attach", "logged", "narrow", "verify"]

__getattr__ = build_lazy_getattr(
    __name__,
    {
        "attach": ".callback",
        "logged": ".store",
        "narrow": ".narrowing",
        "verify": ".verification",
    },
    "keras_tuner",
)
