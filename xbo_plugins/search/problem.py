"""The problem that games and rules are computed on, users' configurations, and the baseline."""

from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd

from xbo_adapters.arrays import Bools, Floats
from xbo_adapters.errors import OptionError, join_names
from xbo_adapters.objective import Objective
from xbo_adapters.protocols import Surrogate
from xbo_adapters.space.axis import Axis, ChoiceAxis, NumberAxis
from xbo_adapters.space.encoding import Encoding, fill_inactive
from xbo_adapters.space.values import Config
from xbo_plugins.results.explanation import CENTER_ORIGIN, GIVEN_ORIGIN
from xbo_plugins.search.settings import CANDIDATE_SETTINGS
from xbo_plugins.surrogates.base import (
    UNBOUNDED,
    Feasibility,
    Posterior,
    ScoreBounds,
    detach_executor,
)

Configs: TypeAlias = pd.DataFrame | pd.Series | Config | Iterable[Config]


@dataclass(frozen=True, eq=False, kw_only=True)
class Problem:
    """A surrogate to maximize over a space, independent of the framework and the direction.

    Attributes:
        encoding: The search space.
        surrogate: Predicts scores, for which higher is better.
        objective: Used only to convert scores back to the user's values.
        baseline: A filled, allowed vector, shape (n_columns,).
        observed: Distinct deactivated vectors with a valid score, shape (n_observed, n_columns);
            empty for a true function or a given model.
        observed_scores: Their scores, shape (n_observed,).
        failed: Distinct deactivated vectors that crashed, diverged or violated a constraint
            because of their values, shape (n_failed, n_columns).
        baseline_origin: Where the baseline came from, for display.
        noise_std: Standard deviation of a measurement around the surrogate, near the best trials.
        seed: Seed of every random stream.
        executor: Runs expensive work in parallel.
        feasibility: Predicts failures, if they depend on the configuration.
        score_bounds: The lowest and highest possible scores.
        outlier_indices: The rows of `observed` whose poor score the surrogate does not explain.
        held_out_scores: The score of each row of `observed` as predicted without its own trial,
            NaN if unknown, shape (n_observed,). None without a fit.
        posterior: The uncertainty of a fitted surrogate, for joint samples.
    """

    encoding: Encoding
    surrogate: Surrogate
    objective: Objective
    baseline: Floats
    observed: Floats
    observed_scores: Floats
    failed: Floats
    baseline_origin: str = ""
    noise_std: float = 0.0
    seed: int = 0
    executor: Executor | None = None
    feasibility: Feasibility | None = None
    score_bounds: ScoreBounds = UNBOUNDED
    outlier_indices: tuple[int, ...] = ()
    held_out_scores: Floats | None = None
    posterior: Posterior | None = None

    def compute_scores(self, filled: Floats, feasibility: Feasibility | None = None) -> Floats:
        """Predict mean scores.

        Args:
            filled: Filled vectors, shape (n, n_columns).
            feasibility: If given, vectors that it predicts to fail count as forbidden.

        Returns:
            Scores, shape (n,). Forbidden vectors get -inf and are never evaluated.
        """
        vectors = self.encoding.deactivate(filled)
        mask = self.encoding.is_allowed(vectors)
        if feasibility:
            mask = mask & ~feasibility.is_unsafe(vectors)
        scores = np.full(len(vectors), -np.inf)
        if mask.any():
            scores[mask] = self.surrogate.predict_mean(vectors if mask.all() else vectors[mask])
        return scores

    def create_rng(self, purpose: str) -> np.random.Generator:
        """Create the random stream named `purpose`, so that no result depends on call order."""
        return np.random.default_rng([self.seed, *purpose.encode()])

    def detach_executor(self) -> Self:
        """Return a copy for a worker, which can neither receive an executor nor wait on its own."""
        return replace(
            self, surrogate=detach_executor(self.surrogate), executor=None, posterior=None
        )


def encode_configs(configs: Configs, encoding: Encoding) -> Floats:
    """Encode configurations in any form that users pass.

    Args:
        configs: A DataFrame, a Series, a mapping, or an iterable of mappings.
        encoding: The search space.

    Returns:
        Vectors, shape (n_configs, n_columns), with NaN for omitted and empty values.
    """
    table = _to_table(configs, encoding.names)
    vectors = np.full((len(table), len(encoding.axes)), np.nan)
    for name, values in table.items():
        column = encoding.get_column(name)
        axis, is_given = encoding.axes[column], values.notna().to_numpy()
        if isinstance(axis, ChoiceAxis) and None in axis.choices:
            is_given = is_given | np.array([value is None for value in values], bool)
        if is_given.any():
            vectors[is_given, column] = axis.encode(values[is_given].tolist())
    return vectors


def encode_and_fill(configs: Configs, encoding: Encoding, fallback: Floats) -> Floats:
    """Encode configurations, and raise OptionError if one is forbidden.

    Args:
        configs: See `encode_configs`.
        encoding: The search space.
        fallback: Coordinates for the omitted values, shape (n_columns,).

    Returns:
        Filled vectors, shape (n_configs, n_columns).
    """
    filled = fill_inactive(encode_configs(configs, encoding), fallback)
    vectors = encoding.deactivate(filled)
    if len(forbidden := vectors[~encoding.is_allowed(vectors)]):
        config = encoding.decode(forbidden[:1])[0]
        raise OptionError(f"The configuration {config} is forbidden. Pass an allowed one.")
    return filled


def choose_baseline(
    encoding: Encoding, given: Config | None, defaults: Config, defaults_origin: str
) -> tuple[Floats, str]:
    """Take each baseline value from `given`, else from `defaults`, else from the space's center.

    Args:
        encoding: The search space.
        given: The user's `baseline` option. On a log range, 0 means the lower bound.
        defaults: The source's declared defaults.
        defaults_origin: Where `defaults` came from, for display.

    Returns:
        A filled, allowed vector, shape (n_columns,), and a description of its origin.
    """
    if given is not None and not isinstance(given, Mapping | pd.Series):
        raise OptionError(f"baseline must map names to values, got a {type(given).__name__}.")
    defaults = {name: value for name, value in defaults.items() if name in encoding.names}
    given_vector = _encode_baseline({} if given is None else dict(given), encoding)
    layers = np.vstack([given_vector, encoding.encode([defaults])])
    vector = fill_inactive(layers[0], fill_inactive(layers[1], encoding.center))
    layer_indices = np.select(list(~np.isnan(layers)), [0, 1], 2)
    deactivated = encoding.deactivate(vector[None])
    is_relevant = np.isin(np.arange(len(vector)), encoding.players) & ~np.isnan(deactivated[0])
    labels = (GIVEN_ORIGIN, defaults_origin, CENTER_ORIGIN)
    origin = ", else ".join(labels[i] for i in np.unique(layer_indices[is_relevant]))
    origin = origin or CENTER_ORIGIN
    if encoding.is_allowed(deactivated)[0]:
        return vector, origin
    nearest = find_nearest_allowed(encoding, vector, layer_indices > 0)
    return nearest, f"the nearest allowed point to {origin}"


def complete_vector(encoding: Encoding, vector: Floats, baseline: Floats) -> Floats:
    """Fill a vector's missing coordinates, as close to the baseline as the space allows.

    Args:
        encoding: The search space.
        vector: Coordinates to keep, with NaN for missing ones, shape (n_columns,).
        baseline: A filled vector, shape (n_columns,).

    Returns:
        A filled, allowed vector, shape (n_columns,).
    """
    filled = fill_inactive(vector, baseline)
    if encoding.is_allowed(encoding.deactivate(filled[None]))[0]:
        return filled
    return find_nearest_allowed(encoding, filled, np.isnan(vector))


def find_nearest_allowed(encoding: Encoding, filled: Floats, movable: Bools) -> Floats:
    """Search for the allowed vector with the fewest, then the smallest, changes.

    Args:
        encoding: The search space.
        filled: The vector to stay close to, shape (n_columns,).
        movable: The columns that may change, shape (n_columns,).

    Returns:
        A filled, allowed vector, shape (n_columns,).
    """
    rng = np.random.default_rng(0)
    samples = encoding.sample(CANDIDATE_SETTINGS.baseline_sample_size, rng)
    is_changed = movable & (rng.random(samples.shape) < rng.random((len(samples), 1)))
    candidates = np.vstack([filled, np.where(is_changed, samples, filled)])
    candidates = candidates[encoding.is_allowed(encoding.deactivate(candidates))]
    if not len(candidates):
        raise OptionError("The baseline violates a forbidden clause. Pass an allowed baseline.")
    tie_breakers = np.tanh(np.abs(candidates - filled).sum(axis=1))
    return candidates[np.argmin((candidates != filled).sum(axis=1) + tie_breakers)]


def _encode_baseline(given: Config, encoding: Encoding) -> Floats:
    """Encode the `baseline` option, shape (1, n_columns), or raise one error for all its faults."""
    vector, messages = np.full((1, len(encoding.axes)), np.nan), []
    if unknown_names := [name for name in given if name not in encoding.names]:
        unknown = join_names(list(map(repr, unknown_names)), "or")
        messages.append(f"There is no hyperparameter {unknown}. Use {list(encoding.names)!r}.")
    for axis in filter(lambda axis: axis.name in given, encoding.axes):
        try:
            config = {axis.name: _replace_log_zero(axis, given[axis.name])}
            vector = fill_inactive(vector, encode_configs(config, encoding))
        except OptionError as error:
            messages.append(str(error))
    if messages:
        raise OptionError(f"The baseline is outside the search space. {' '.join(messages)}")
    return vector


def _replace_log_zero(axis: Axis, value: Any) -> Any:
    """Map 0 on a log range, which is how a default turns a regularizer off, to the lower bound."""
    if isinstance(axis, NumberAxis) and axis.log and isinstance(value, Real) and not value:
        return axis.cast_number(axis.low)
    return value


def _to_table(configs: Configs, names: tuple[str, ...]) -> pd.DataFrame:
    if isinstance(configs, pd.Series):
        configs = configs.to_frame().T
    if isinstance(configs, pd.DataFrame):
        # A table of trials also has scores and statuses. In a partial one, those may be typos.
        return configs[list(names)] if set(names).issubset(configs.columns) else configs
    rows: list[Any] = [configs]
    if isinstance(configs, Iterable) and not isinstance(configs, Mapping):
        rows = list(configs)
    if not all(isinstance(row, Mapping) for row in rows):
        raise OptionError(
            "Configurations must be a DataFrame, a mapping, or a list of mappings, "
            f"got a {type(configs).__name__}."
        )
    return pd.DataFrame([dict(row) for row in rows], index=range(len(rows)), dtype=object)
