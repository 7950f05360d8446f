"""The role that a column has by itself: from the layout, its values and its header.

A header is only a hint. It decides nothing against the values, and `evidence` resolves the rest.
"""

import re
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np

from xbo_adapters.inference.columns import Column
from xbo_adapters.inference.names import split_words
from xbo_adapters.sources.table.layouts import Layout, match_header
from xbo_adapters.trial import Status


class Role(StrEnum):
    """The role of a column. Each value is the label used in the run's notes."""

    INDEX = "row labels"
    TIME = "times"
    REPEAT = "repeats"
    RESULT = "other results"
    DEPENDENT = "treated as results, because they depend on the hyperparameters"
    METADATA = "remarks and attributes"
    EMPTY = "empty"
    IGNORED = "ignored"
    OTHER = "not among the hyperparameters"
    STATUS = "status"
    BUDGET = "budget"
    INSTANCE = "problem instance"
    OBJECTIVE = "objective"
    HYPERPARAMETER = "hyperparameter"
    CANDIDATE = "hyperparameter, unless the other columns show otherwise"
    AMBIGUOUS = "ambiguous"


@dataclass(frozen=True)
class RoleSettings:
    """Thresholds on the values of one column. All are heuristics, not tuned on a benchmark.

    Attributes:
        min_pattern_rows: Rows needed to recognize a row counter, dates or free text.
        min_unique_fraction: Fraction of distinct values above which text is free text.
        min_round_fraction: Fraction of round values in a column that a person chose.
        sample_size: Rows whose digits are inspected, which bounds the cost.
    """

    min_pattern_rows: int = 10
    min_unique_fraction: float = 0.9
    min_round_fraction: float = 0.8
    sample_size: int = 100


ROLE_SETTINGS = RoleSettings()

# These patterns match the words of a header, joined by spaces.
_COUNTER = "index|idx|id|uuid|trial|run|experiment|exp|row|no|nr|number|job|unnamed"
_TIME = "time|duration|hours|minutes|seconds|elapsed|runtime|walltime|timestamp|date|datetime"
_STATISTIC = "mean|avg|average|std|sd|se|var|median|final|total|peak|macro|micro|pct|percent"
_UNIT = "s|sec|secs|ms|min|h|mb|gb"
_SPLIT = "val|valid|validation|test|eval|cv|train|training"
_METRIC = (
    "accuracy|acc|loss|score|error|err|rmse|mse|mae|mape|rmsle|auc|auroc|auprc|logloss|recall|"
    "perplexity|ppl|bleu|rouge|iou|miou|dice|mcc|latency|throughput|flops|objective|result|metric|"
    "reward|fitness|regret|yield|efficiency|rank|outcome|response|brier|ndcg|mrr|wer|cer|psnr|ssim|"
    "fid|lpips|elbo|nll|aic|bic|silhouette|gmean|smape|rmspe|specificity|likelihood|sharpe|"
    "drawdown|profit|macs|fps"
)
# These also name hyperparameters, such as an SVM's cost or a field strength.
_QUANTITY = (
    "precision|cost|value|target|memory|strength|roughness|return|output|map|params|parameters|"
    "porosity|hardness|purity|conversion|selectivity|defects|wear|emissions|consumption"
)
_METRIC_NAME = f"(?!min split loss|base score)(.* )?({_METRIC})( ({_STATISTIC}|{_UNIT}|{_SPLIT}))*"
QUANTITY_NAME = (
    f"(({_STATISTIC}|n|num|gpu|trainable|objective|tensile|shear|surface) )*({_QUANTITY})"
    f"( ({_STATISTIC}|{_UNIT}))*"
)
# Any word that suggests a measurement. It counts only together with evidence from the values.
RESULT_HINT = (
    f"(?!min )(.* )?({_METRIC}|{_QUANTITY}|{_TIME}|{_STATISTIC}|{_UNIT}|{_SPLIT}|best|epoch)( .*)?"
)
_TIMING = (
    f"(({_STATISTIC}|{_SPLIT}|{_COUNTER}|wall|clock|cpu|gpu|fit|score|start|end|inference|predict|"
    f"execution|compute) )*({_TIME})( ({_TIME}|{_UNIT}|{_STATISTIC}|in|taken))*"
)
_SEED = (
    rf"(.* )?(seed|random state)|seed \w+|(({_COUNTER}|cv|outer|inner) )?"
    f"(fold|repeat|replicate|replication|repetition|rep)( ({_COUNTER}|num))?"
)
_LABEL = f"(?!number$)({_COUNTER})( ({_COUNTER}|num))*|((.* )?({_COUNTER}|config) )?name"
_ROW_NUMBER = (
    f"( ?({_COUNTER}|num|iter|iteration|step|order|test|sample|specimen|case|config|batch))+"
)
_REMARK = (
    "notes?|comments?|remarks?|description|message|traceback|tags?|author|user|owner|technician|"
    "^operator|host|hostname|worker|pid|logdir|commit|verification"
)
_BUDGET = "budget|fidelity|n_resources|tuner.epochs|training_iteration"
_NUMBERED_METRIC = re.compile(r"(^|[\W_])(f1|r2|r²|top_?[15])($|[\W_])", re.IGNORECASE)
_DATE_OR_DURATION = re.compile(
    r"\d{4}[-/.]\d\d?[-/.]\d\d?\b|\d\d?[-/.]\d\d?[-/.](19|20)\d\d\b|\d\d?/\d\d?/\d\d$"
    r"|(-?\d+ days?,? )?\d+:\d\d:\d\d|(\d\d?[ -][A-Z][a-z]+|[A-Z][a-z]+ \d\d?,)[ -](19|20)?\d\d\b"
)
_STATUS_PATTERNS = {
    Status.COMPLETE: "completed?|finished|done|ok|success(ful)?|succeeded|terminated|true",
    Status.PRUNED: "pruned",
    Status.FAILED: "fail(ed|ure)?|error|crash(ed)?|timeout|memoryout|killed|invalid|aborted|false",
    Status.INFEASIBLE: "infeasible",
    Status.RUNNING: "running|waiting|pending|queued|scheduled|planned|cancell?ed",
}


def infer_role(column: Column, layout: Layout) -> Role:
    """Infer the role of `column` in a table of the given `layout`, without the other columns."""
    is_marked = match_header(layout.parameter_prefix, column, ".+")
    is_seed = re.fullmatch(_SEED, " ".join(split_words(layout.get_short_name(column))))
    sample = column.values[: ROLE_SETTINGS.min_pattern_rows]
    has_dates = all(isinstance(value, str) and _DATE_OR_DURATION.match(value) for value in sample)
    statuses = {isinstance(value, str) and parse_status(value) for value in sample}
    # In an experiment, a "Time (min)" of 10, 20 or 30 is a factor, not a measurement.
    is_time_factor = matches_words(f"(?!run|elapsed)({_TIME})( ({_UNIT}))?", column)
    # The first rule that applies decides.
    rules = (
        (not column.filled_count, Role.EMPTY),
        (is_marked and layout.is_search_space, Role.HYPERPARAMETER),
        (is_seed and not any(isinstance(value, bool) for value in sample), Role.REPEAT),
        (is_marked and (is_free_text(column) or has_dates), Role.METADATA),
        (is_marked, Role.HYPERPARAMETER),
        (match_header(layout.objective_prefix, column, ".*"), Role.RESULT),
        (column.is_numeric and (match_header(_BUDGET, column) or _is_step(column)), Role.BUDGET),
        (match_header("instance", column), Role.INSTANCE),
        (matches_words(f"(({_COUNTER}) )?(state|status)", column), Role.STATUS),
        (all(statuses) and {Status.COMPLETE, Status.FAILED} <= statuses, Role.STATUS),
        (match_header("|".join(layout.label_columns), column) or _is_index(column), Role.INDEX),
        (match_header(rf"{layout.system_columns}|(tags\.|\w+_attrs?_).+", column), Role.METADATA),
        (column.name.startswith("_") or matches_words(_REMARK, column), Role.METADATA),
        (not column.is_numeric and matches_words(f".* ({_REMARK})", column), Role.METADATA),
        (has_dates, Role.TIME),
        (matches_words(_TIMING, column) and not (is_time_factor and has_levels(column)), Role.TIME),
        (column.is_numeric and _is_result(column), Role.RESULT),
        (layout.marks_all_parameters, Role.OTHER),
    )
    return next((role for applies, role in rules if applies), Role.CANDIDATE)


def matches_words(pattern: str, column: Column) -> bool:
    """Return whether `pattern` matches the words of the header, joined by spaces."""
    return re.fullmatch(pattern, " ".join(column.words)) is not None


def parse_status(value: Any) -> Status | None:
    """Parse a status such as "ok", "TrialState.FAIL" or "failed: no memory"; None if unfamiliar."""
    word = "".join(split_words(re.sub(r"^\w+\.(?=\w)", "", str(value)))[:1])
    return next((s for s, pattern in _STATUS_PATTERNS.items() if re.fullmatch(pattern, word)), None)


def is_result_name(name: str) -> bool:
    """Return whether the header `name` is short and contains the name of a metric."""
    return bool(re.fullmatch(rf"(\w+ ){{,2}}({_METRIC})( \w+)?", " ".join(split_words(name))))


def has_metric_name(column: Column) -> bool:
    """Return whether the header ends in the name of a metric, apart from qualifiers."""
    return matches_words(_METRIC_NAME, column) or bool(_NUMBERED_METRIC.search(column.name))


def has_split_name(column: Column) -> bool:
    """Return whether the header names a data split, as `val_acc` and `recall_test` do."""
    return matches_words(f"(.* )?({_SPLIT})( .*)?", column)


def is_free_text(column: Column) -> bool:
    """Return whether `column` has text that hardly recurs, from which nothing can be learned."""
    return (
        not column.is_numeric
        and column.filled_count >= ROLE_SETTINGS.min_pattern_rows
        and len(column.values) > ROLE_SETTINGS.min_unique_fraction * column.filled_count
    )


def has_round_values(column: Column) -> bool:
    """Return whether the numbers are those that people choose: 3, 0.25, 0.999, 128 or 1200."""
    is_round = [
        bool(re.fullmatch(r"\d?|\d5|\d[27]5|9+", digits))
        or (number % 8 == 0 and len(digits) <= 4)
        or (len(digits) == 2 and (number % 10 == 0 or number == 12))
        for number, digits in list_significant_digits(column).items()
    ]
    return sum(is_round) >= ROLE_SETTINGS.min_round_fraction * len(is_round)


def has_levels(column: Column) -> bool:
    """Return whether a few round values recur, which outranks a header that names a result."""
    return len(column.values) > 1 and column.has_few_levels and has_round_values(column)


def list_significant_digits(column: Column) -> dict[float, str]:
    """Return the significant digits of the first finite numbers of `column`."""
    numbers = column.finite_numbers[: ROLE_SETTINGS.sample_size].tolist()
    return {x: f"{abs(x):.11e}".partition("e")[0].replace(".", "").rstrip("0") for x in numbers}


def _is_step(column: Column) -> bool:
    """Return whether `column` counts the steps of each configuration, in a log of every step."""
    steps = np.diff(column.finite_numbers)
    is_restarted = len(steps) > (steps > 0).sum() >= max(len(steps) / 2, 2)
    is_named = matches_words("epoch|step|generation|iteration|round", column)
    return is_named and is_restarted and np.ptp(steps[steps > 0]) == 0


def _is_index(column: Column) -> bool:
    if column.name in ("", "#", "level_0") or matches_words(_LABEL, column):
        return not re.search(r"(?<![_ ])\d", column.name) or matches_words("unnamed", column)
    numbers = column.finite_numbers
    is_unique = len(column.values) == len(column.codes) and not np.any(numbers % 1)
    # Row numbers leave few gaps, even after some rows were deleted.
    is_dense = not column.is_numeric or float(np.ptp(numbers)) < 2 * column.filled_count
    return is_unique and matches_words(f".* id|{_ROW_NUMBER}" if is_dense else ".* id", column)


def _is_result(column: Column) -> bool:
    """Return whether the header names a result, and the values are not a setting's few levels."""
    has_split = has_split_name(column)
    if has_metric_name(column) or (has_split and "precision" in column.words):
        return has_split or not has_levels(column)
    is_held_out = matches_words("(val|valid|validation|test|eval|cv|measured) .*", column)
    return matches_words("best .*", column) or (is_held_out and not has_round_values(column))
