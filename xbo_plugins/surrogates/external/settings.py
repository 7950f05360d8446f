"""Constants of the surrogates that wrap external models and functions."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ExternalModelSettings:
    """Limits on fitting and evaluating external models.

    Attributes:
        max_rows: Valid observations, and likewise failures, that a regressor is fitted to (time
            bound).
        tree_count: Trees in the built-in forest (scikit-learn's default).
        fold_count: Cross-validation folds for a user's regressor (scikit-learn's default).
        estimator_batch_size: Rows per call of an estimator (memory bound).
        native_batch_size: Rows per call of a native model. SMAC's kernels allocate rows × trials ×
            hyperparameters values (memory bound).
        function_batch_size: Maximum rows per call of an objective function (memory bound).
        executor_task_count: Tasks that one request is split into for an executor, unless they would
            exceed `function_batch_size` (heuristic, not tuned).
    """

    max_rows: int = 5000
    tree_count: int = 100
    fold_count: int = 5
    estimator_batch_size: int = 8192
    native_batch_size: int = 2048
    function_batch_size: int = 16_384
    executor_task_count: int = 16


EXTERNAL_SETTINGS = ExternalModelSettings()
