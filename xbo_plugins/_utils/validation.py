"""The options shared by `explain`, `Explainer`, the callbacks and the command line."""

from collections.abc import Mapping
from concurrent.futures import Executor
from math import inf
from numbers import Integral, Real
from typing import Any

from xbo_adapters.errors import OptionError
from xbo_adapters.request import READ_OPTION_NAMES, ReadKeywords, ReadOptions
from xbo_adapters.space.values import Config

SURROGATE_NAMES = ("auto", "gp", "forest", "optimizer")


class Options(ReadKeywords, total=False):
    """The read options, followed by the fit options. `Explainer` documents them."""

    baseline: Config | None
    budget: float | None
    score_bounds: tuple[float | None, float | None] | None
    surrogate: Any
    seed: int
    executor: Executor | None


def split_options(options: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Split `options` into the keywords of `load`, and the remaining fit options."""
    return (
        {name: value for name, value in options.items() if name in READ_OPTION_NAMES},
        {name: value for name, value in options.items() if name not in READ_OPTION_NAMES},
    )


def check_integer(value: Any, name: str, *, min_value: int) -> int:
    """Return `value` as an int of at least `min_value`, or raise an OptionError naming `name`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < min_value:
        raise OptionError(f"{name} must be an integer >= {min_value}, got {value!r}.")
    return int(value)


def check_executor(executor: Any) -> Executor | None:
    """Return `executor` if it is None or has a `submit` method; otherwise raise OptionError."""
    if executor is not None and not hasattr(executor, "submit"):
        raise OptionError(f"executor must be a concurrent.futures.Executor, got {executor!r}.")
    return executor


def check_surrogate(surrogate: Any) -> None:
    """Raise OptionError unless `surrogate` is in `SURROGATE_NAMES` or is a regressor."""
    is_regressor = hasattr(surrogate, "fit") and hasattr(surrogate, "predict")
    if not (surrogate in SURROGATE_NAMES if isinstance(surrogate, str) else is_regressor):
        raise OptionError(
            f"surrogate must be one of {list(SURROGATE_NAMES)} or an unfitted scikit-learn "
            f"regressor, got {surrogate!r}."
        )


def check_options(options: Mapping[str, Any]) -> None:
    """Validate options as far as possible without the search's space and objectives.

    Callbacks call this on construction, so that an invalid option fails before the search starts.

    Args:
        options: Keywords, as declared by `Options`.

    Raises:
        OptionError: If a name is unknown or a value is invalid.
    """
    if unknown := sorted(set(options).difference(Options.__annotations__)):
        raise OptionError(
            f"There is no option {unknown[0]!r}. Use {list(Options.__annotations__)}."
        )
    check_surrogate(options.get("surrogate", "auto"))
    check_integer(options.get("seed", 0), "seed", min_value=0)
    check_executor(options.get("executor"))
    ReadOptions(**split_options(options)[0])
    if options.get("hyperparameters") is not None and options.get("surrogate") == "optimizer":
        raise OptionError(
            "The optimizer's model needs every hyperparameter. Omit hyperparameters= or surrogate=."
        )
    for name, (expected, is_valid) in _TYPE_CHECKS.items():
        if (value := options.get(name)) is not None and not is_valid(value):
            raise OptionError(f"{name} must be {expected}, got {value!r}.")


def check_all_hyperparameters(options: Mapping[str, Any]) -> None:
    """Raise OptionError if `options` restrict a search for which trials are to be created."""
    if options.get("hyperparameters") is not None:
        raise OptionError("New trials need a value for every name. Omit hyperparameters=.")


def _is_bounds(value: Any) -> bool:
    match value:
        case (Real() | None as low, Real() | None as high):
            return (-inf if low is None else float(low)) < (inf if high is None else float(high))
    return False


_TYPE_CHECKS = {
    "baseline": ("a mapping of names to values", lambda value: hasattr(value, "keys")),
    "score_bounds": ("(low, high) with low < high, either a number or None", _is_bounds),
    "budget": (
        "a positive number",
        lambda value: isinstance(value, Real) and 0 < float(value) < inf,
    ),
}
