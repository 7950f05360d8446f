"""Every use of Ray Tune's private attributes."""

from functools import partial
from typing import Any

from xbo_adapters.errors import get_private_attribute

_get_attribute = partial(
    get_private_attribute, framework="Ray Tune", supported_versions="2.7 or later"
)


def get_analysis(results: Any) -> Any:
    """Return the `ExperimentAnalysis` of `results`, which may also be one."""
    if hasattr(results, "default_metric"):
        return results
    return _get_attribute(results, "_experiment_analysis")


def get_filesystem(analysis: Any) -> Any:
    """Return the PyArrow filesystem that stores the experiment of `analysis`."""
    return _get_attribute(analysis, "_fs")
