"""One game over several problems (Definition 4.7): common coalitions and aggregated values."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from operator import methodcaller
from typing import Self

import numpy as np

from xbo_adapters.arrays import Floats
from xbo_adapters.errors import OptionError
from xbo_plugins._utils.runtime import map_with_executor
from xbo_plugins.hypershap.game import Game
from xbo_plugins.shapley.design import NO_GROUP, CoalitionDesign

Aggregate = str | Callable[[Floats], float]

_NAMED_AGGREGATES: dict[str, Callable[..., Floats]] = {"mean": np.mean, "median": np.median}


@dataclass(frozen=True, eq=False)
class JointDesign:
    """Coalitions over several spaces. A hyperparameter that a space lacks is a null player there.

    Attributes:
        names: The union of the hyperparameters, which are matched by name.
        design: The coalitions, with one column per name.
    """

    names: tuple[str, ...]
    design: CoalitionDesign

    @classmethod
    def from_games(cls, games: Sequence[Game], executor: Executor | None) -> Self:
        """Build the common design of `games`, screening them on `executor` if necessary."""
        game_names = [game.problem.encoding.names for game in games]
        names = tuple(dict.fromkeys(name for subset in game_names for name in subset))
        game_columns = [np.array(list(map(names.index, subset)), int) for subset in game_names]
        player_mask = np.zeros(len(names), bool)
        for columns, game in zip(game_columns, games, strict=True):
            player_mask[columns] |= game.player_mask

        def screen_players() -> Floats:
            total = np.zeros(len(names))
            results = map_with_executor(
                methodcaller("screen_players"), games, executor, "Screening"
            )
            for columns, effects in zip(game_columns, results, strict=True):
                total[columns] += effects / (effects.sum() or 1.0)
            return total

        return cls(names, games[0].build_design(player_mask, screen_players))

    def restrict_to(self, game: Game) -> CoalitionDesign:
        """Return the same coalitions over the columns of `game`."""
        design, columns = self.design, list(map(self.names.index, game.problem.encoding.names))
        indices = np.where(game.player_mask, design.group_indices[columns], NO_GROUP)
        fractions = design.group_fractions[columns]
        return replace(design, group_indices=indices, group_fractions=fractions)


def check_aggregate(aggregate: Aggregate) -> None:
    """Raise OptionError unless `aggregate` is a supported name or a callable."""
    if not (aggregate in _NAMED_AGGREGATES if isinstance(aggregate, str) else callable(aggregate)):
        raise OptionError(
            f"aggregate must be one of {list(_NAMED_AGGREGATES)} or a function from the runs' "
            f"values to a number, got {aggregate!r}."
        )


def aggregate_values(aggregate: Aggregate, values: Floats) -> Floats:
    """Aggregate coalition values over runs.

    Args:
        aggregate: "mean", "median", or a function from an array of shape (n_runs,) to a number.
        values: Coalition values, shape (n_runs, ..., n_coalitions).

    Returns:
        Values with the empty coalition at 0, shape (..., n_coalitions).
    """
    if isinstance(aggregate, str):
        return _NAMED_AGGREGATES[aggregate](values, axis=0)
    result = np.apply_along_axis(aggregate, 0, values)
    is_numeric = result.dtype.kind in "iufb" and result.size == values[0].size
    if not (is_numeric and np.isfinite(result).all()):
        raise OptionError("aggregate must return one finite number for an array of runs' values.")
    result = result.reshape(values.shape[1:]).astype(float)
    return result - result[..., :1]
