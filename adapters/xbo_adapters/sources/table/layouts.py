"""The column layouts that tuners and experiment trackers export."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from xbo_adapters.inference.columns import Column
from xbo_adapters.sources.table.parsing import expand_dict_column

_NO_MATCH = "(?!)"
_PARAMETER_GROUP = r"(?:(?:hyper|h|best|model)[_ ]?)?param(?:eter)?s|config(?:uration)?"
_RESULT_GROUP = r"summary|metrics|results?"


@dataclass(frozen=True, kw_only=True)
class Layout:
    """What an export states about its columns. Patterns ignore case, and `_` matches a space.

    Attributes:
        signature: Patterns that must each match a whole header.
        parameter_prefix: Prefix of the hyperparameter columns.
        objective_prefix: Prefix of the objective columns.
        system_columns: Headers that the tool adds to every trial.
        label_columns: Headers of the trial's name, in order of preference.
        order_column: Header of the trial's start time.
        marks_all_parameters: Whether a column without `parameter_prefix` is never a hyperparameter.
        is_search_space: Whether every marked column was searched, even a seed, and is empty only
            where it was inactive or None.
        is_tracker: Whether a finished row without the objective is another kind of run, such as a
            child run, rather than a failure.
    """

    signature: tuple[str, ...] = ()
    parameter_prefix: str = _NO_MATCH
    objective_prefix: str = _NO_MATCH
    system_columns: str = _NO_MATCH
    label_columns: tuple[str, ...] = ()
    order_column: str = _NO_MATCH
    marks_all_parameters: bool = False
    is_search_space: bool = False
    is_tracker: bool = False

    def get_short_name(self, column: Column) -> str:
        """Return the header of `column` without a parameter or objective prefix."""
        prefix = match_header(f"{self.parameter_prefix}|{self.objective_prefix}", column, ".*")
        return column.name[prefix.end(1) if prefix else 0 :] or column.name


# `Study.trials_dataframe`.
OPTUNA = Layout(
    signature=(r"params_\w.*", r"number|values?|values_.+|datetime_start"),
    parameter_prefix="params_",
    objective_prefix="values?(?:$|_)",
    marks_all_parameters=True,
    is_search_space=True,
)
# `cv_results_`.
SKLEARN = Layout(
    signature=("param_.+", "mean_test_.+"),
    parameter_prefix="param_",
    objective_prefix="mean_test_",
    marks_all_parameters=True,
    is_search_space=True,
)
# `ResultGrid.get_dataframe` and `ExperimentAnalysis.results_df`.
RAY_TUNE = Layout(
    signature=("config[/.].+", "training_iteration|trial_id|logdir"),
    parameter_prefix="config[/.]",
    label_columns=("trial_id",),
    marks_all_parameters=True,
)
# `mlflow.search_runs`.
MLFLOW_API = Layout(
    signature=(r"params\..+", "run_id", r"status|metrics\..+"),
    parameter_prefix=r"params\.",
    objective_prefix=r"metrics\.",
    label_columns=(r"tags\.mlflow\.runName", "run_id"),
    order_column="start_time",
    marks_all_parameters=True,
    is_tracker=True,
)
# "Download runs" in the MLflow UI, which marks neither parameters nor metrics.
MLFLOW_UI = Layout(
    signature=("Run ID", "Source Type", "Status"),
    system_columns="Start Time|Duration|Source Type|Source Name|User",
    label_columns=("Name", "Run ID"),
    order_column="Start Time",
    is_tracker=True,
)
# The `summary`, `config` and `name` of each run of `wandb.Api().runs`.
WANDB_API = Layout(
    signature=(r"config\..+", r"summary\..+"),
    parameter_prefix=r"config\.",
    objective_prefix=r"summary\.",
    label_columns=("name",),
    marks_all_parameters=True,
    is_tracker=True,
)
# The same, with the keys of both dicts as columns.
WANDB_FLAT = Layout(
    signature=("_step|_runtime|_timestamp|_wandb",),
    parameter_prefix="config[/.]",
    system_columns=r"(trainer/)?global_step|sweep(_id|_name)?",
    label_columns=("name", "id"),
    order_column="_timestamp",
    is_tracker=True,
)
# "Export as CSV" in the W&B runs table, which has only the visible columns.
WANDB_UI = Layout(
    signature=("Name", "Created|Runtime", "State|Sweep|User|Tags"),
    system_columns="Created|Updated|End Time|Runtime|Sweep|Group|Job Type|GPU (Count|Type)|GitHub|"
    "(trainer/)?global_step",
    label_columns=("Name", "ID"),
    order_column="Created",
    is_tracker=True,
)
# A log with a column of dicts, as Hyperopt objectives write it, or a part of a tracker's export.
GROUPED = Layout(
    signature=(f"(?:{_PARAMETER_GROUP})[./].+",),
    parameter_prefix=f"(?:{_PARAMETER_GROUP})[./]",
    objective_prefix=f"(?:{_RESULT_GROUP})[./]",
)
PLAIN = Layout()

# In detection order.
LAYOUTS = (
    OPTUNA,
    SKLEARN,
    RAY_TUNE,
    MLFLOW_API,
    MLFLOW_UI,
    WANDB_API,
    WANDB_UI,
    WANDB_FLAT,
    GROUPED,
    PLAIN,
)


def match_header(pattern: str, column: Column, suffix: str = "") -> re.Match[str] | None:
    """Match the whole header of `column` against `pattern`, as group 1, followed by `suffix`."""
    pattern = re.sub(r"\[_ \]|[_ ]", "[_ ]", pattern)
    return re.fullmatch(f"({pattern}){suffix}", column.name, re.IGNORECASE)


def find_layout(columns: Sequence[Column]) -> Layout:
    """Return the first layout whose whole signature is among the headers of `columns`."""
    return next(
        layout
        for layout in LAYOUTS
        if all(any(match_header(part, column) for column in columns) for part in layout.signature)
    )


def expand_groups(columns: Sequence[Column]) -> list[Column]:
    """Replace each column of parameter or result dicts with one column per key."""
    is_sklearn = find_layout(columns) is SKLEARN
    members = [
        member
        for column in columns
        for member in (
            match_header(f"{_PARAMETER_GROUP}|{_RESULT_GROUP}", column)
            and expand_dict_column(column, is_typed=is_sklearn)
        )
        or [column]
    ]
    if not is_sklearn:
        return members
    # The `param_` columns have lost None, and the difference between 1 and 1.0.
    exact = {m.name.replace("params.", "param_", 1): m for m in members if m not in columns}
    return [replace(exact.get(column.name, column), name=column.name) for column in columns]
