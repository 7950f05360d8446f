"""The true objective function in the role of a surrogate."""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from xbo_adapters.arrays import Floats
from xbo_adapters.errors import OptionError
from xbo_adapters.objective import Objective
from xbo_adapters.protocols import Prediction
from xbo_adapters.space.encoding import Encoding
from xbo_plugins._utils.runtime import map_with_executor, restore_blas_threads
from xbo_plugins.surrogates.external.settings import EXTERNAL_SETTINGS


@dataclass(frozen=True, eq=False)
class ObjectiveFunction:
    """Evaluates the user's function, so predictions have no uncertainty.

    Attributes:
        function: Maps a DataFrame of n configurations, NaN where inactive, to n objective values.
        encoding: The encoding of the vectors to evaluate.
        objective: The direction of the function's values.
        executor: Evaluates batches in parallel, if given.
    """

    function: Callable[[pd.DataFrame], ArrayLike]
    encoding: Encoding
    objective: Objective
    executor: Executor | None = None

    is_exact: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise OptionError(
                "f must be a function from a DataFrame of configurations to an array, "
                f"got {type(self.function).__name__}."
            )

    def detach_executor(self) -> Self:
        """See `UsesExecutor.detach_executor`."""
        return replace(self, executor=None)

    def predict_mean(self, vectors: Floats) -> Floats:
        """See `Surrogate.predict_mean`."""
        task_count = 1 if self.executor is None else EXTERNAL_SETTINGS.executor_task_count
        batch_size = min(len(vectors) // task_count + 1, EXTERNAL_SETTINGS.function_batch_size)
        frame = self.encoding.to_frame(vectors)
        batches = [
            frame.iloc[start : start + batch_size].reset_index(drop=True)
            for start in range(0, len(vectors), batch_size)
        ]
        with restore_blas_threads():
            results = map_with_executor(self.function, batches, self.executor, "Evaluating")
        values = np.concatenate([[], *map(_validate_result, results, map(len, batches))])
        if len(invalid := np.flatnonzero(~np.isfinite(values))):
            raise OptionError(
                f"f returned {values[invalid[0]]} for {self.encoding.decode(vectors[invalid])[0]}. "
                "Return a finite value for every allowed configuration, such as a poor score "
                "for one that fails. Inactive hyperparameters are passed as NaN."
            )
        return self.objective.to_score(values)

    def predict(self, vectors: Floats) -> Prediction:
        """See `Surrogate.predict`."""
        mean = self.predict_mean(vectors)
        return Prediction(mean, mean, mean)


def _validate_result(result: ArrayLike, row_count: int) -> Floats:
    """Convert the function's `result` to an array of shape (row_count,)."""
    requirement = f"f must return one number for each of the {row_count} rows of its DataFrame"
    try:
        values = np.asarray(result, float)
    except (TypeError, ValueError) as error:
        raise OptionError(f"{requirement}, but its result is not numeric: {error}") from error
    if values.size != row_count or values.squeeze().ndim > 1:
        actual = "None" if result is None else f"shape {values.shape}"
        raise OptionError(f"{requirement}, but it returned {actual}.")
    return values.ravel()
