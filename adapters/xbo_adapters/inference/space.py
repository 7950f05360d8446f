"""Construction of an inferred space, and validation of a user-supplied one."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ConfigSpace import ConfigurationSpace

from xbo_adapters.errors import OptionError, check_size, join_names
from xbo_adapters.inference.conditions import infer_conditions
from xbo_adapters.space.constraints import describe_conditions
from xbo_adapters.space.domains import Domain, count_varying
from xbo_adapters.space.encoding import Encoding
from xbo_adapters.space.values import to_builtin
from xbo_adapters.trial import Status, Trial

# Values of `Run.defaults_origin`.
ENQUEUED_ORIGIN = "trial 0, which was enqueued"
GIVEN_SPACE_ORIGIN = "the defaults of the given space"


def build_space(
    domains: Mapping[str, Domain],
    trials: Sequence[Trial],
    *,
    has_suggestion_order: bool = False,
    accepts_condition: Callable[[str, str], bool] | None = None,
) -> tuple[ConfigurationSpace, list[str]]:
    """Build a space with the conditions that the trials imply.

    Args:
        domains: The domain of each hyperparameter.
        trials: The trials, in execution order.
        has_suggestion_order: See `infer_conditions`.
        accepts_condition: See `infer_conditions`.

    Returns:
        The space, and notes on the inferred conditions and the unexplained missing values.
    """
    hyperparameters = [domain.to_hyperparameter(name) for name, domain in domains.items()]
    check_size(hyperparameter_count=count_varying(hyperparameters))
    space = ConfigurationSpace()
    space.add(hyperparameters)
    conditions, unexplained = infer_conditions(
        space,
        trials,
        has_suggestion_order=has_suggestion_order,
        accepts_condition=accepts_condition,
    )
    space.add(conditions)
    notes = []
    if conditions:
        notes.append(f"Inferred from the trials: {'; '.join(describe_conditions(conditions))}.")
    if unexplained:
        notes.append(
            f"Some completed trials have no value for {join_names(unexplained)}, and no other "
            "hyperparameter explains why; those values count as unknown."
        )
    return space, notes


def check_space_covers_trials(space: ConfigurationSpace, trials: Sequence[Trial]) -> None:
    """Validate a user-supplied space.

    Args:
        space: The value of `space=`.
        trials: The trials of the search.

    Raises:
        OptionError: If a trial lies outside `space`, or no trial has one of its unconditional,
            non-constant hyperparameters.
    """
    encoding = Encoding(space)
    recorded = set().union(*(trial.config for trial in trials))
    if unknown := sorted(recorded - set(space)):
        raise OptionError(
            f"The trials have {join_names(unknown)}, which space= lacks. Add what is missing to it."
        )
    try:
        encoding.encode([trial.config for trial in trials])
    except OptionError as error:
        raise OptionError(
            f"A trial does not fit space=, so widen the space or omit it: {error}"
        ) from error
    roots = [encoding.names[column] for column in encoding.players if not encoding.parents[column]]
    absent = [name for name in roots if name not in recorded]
    if absent and any(trial.status is Status.COMPLETE for trial in trials):
        raise OptionError(
            f"No trial has {join_names(absent)}, which space= declares. Check the names."
        )


def get_declared_defaults(space: ConfigurationSpace) -> dict[str, Any]:
    """Return the default value of every hyperparameter of `space`, active or not."""
    return {name: to_builtin(space[name].default_value) for name in space}
