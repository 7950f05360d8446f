"""Records when each hyperparameter entered the space during a search.

Once a name is in the space, every later trial receives a value for it, used or not. Only two facts
are therefore certain: a completed trial that lacks a name did not use it, and the trial that
introduced the name used it, at its default.
"""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from xbo_adapters.arrays import Bools, Ints
from xbo_adapters.sources.keras_tuner.reader import (
    SETTINGS,
    Condition,
    Project,
    merge_declarations,
    sort_parents_first,
)
from xbo_adapters.space.domains import ChoiceDomain, Domain
from xbo_adapters.trial import Status


class SpaceHistory:
    """A column view of a project's trials. All dictionaries are keyed by hyperparameter name.

    Attributes:
        is_chronological: Whether the trials are in start order.
        names: Names in declaration order, parents first.
        scores: The oracle's scores, shape (n_trials,); NaN where there is none.
        indices: Index in `names`.
        is_complete: Mask of completed trials, shape (n_trials,).
        defaults: Default of the first declaration.
        recorded_values: Values as recorded, None where absent; object arrays of shape (n_trials,).
        active_values: `recorded_values` with None where `infer_conditions` finds a value unused.
        domains: Domain that covers all declarations and recorded values.
        scopes: Alternative lists of declared and inherited conditions.
    """

    def __init__(self, project: Project) -> None:
        trials = project.trials
        self.is_chronological = project.is_chronological
        scopes = {
            name: [[*entry.scope, *project.inherited_conditions.get(name, ())] for entry in entries]
            for name, entries in project.declarations.items()
        }
        self.names = sort_parents_first(
            {name: [c.parent for scope in scopes[name] for c in scope] for name in scopes}
        )
        self.scores = np.array([trial.score for trial in trials], float)
        self.indices = {name: index for index, name in enumerate(self.names)}
        self.is_complete = np.array([trial.status is Status.COMPLETE for trial in trials], bool)
        self.defaults = {name: project.declarations[name][0].default for name in self.names}
        self.recorded_values = {
            name: np.fromiter((trial.values.get(name) for trial in trials), object, len(trials))
            for name in self.names
        }
        self.active_values = dict(self.recorded_values)
        self.domains = {name: self._build_domain(project, name) for name in self.names}
        self.scopes = {
            name: [list(map(self._resolve_condition, scope)) for scope in scopes[name]]
            for name in self.names
        }
        name_sets = np.fromiter((trial.declared_names for trial in trials), object, len(trials))
        self._space_indices, self._spaces = pd.factorize(name_sets)

    def is_declared(self, name: str) -> Bools:
        """Return which trials had `name` in their space, shape (n_trials,)."""
        return np.array([name in space for space in self._spaces], bool)[self._space_indices]

    def get_introducing_trials(self, name: str) -> Ints:
        """Return the index of the trial that introduced `name`, shape (1,) or (0,).

        If the order is unknown, return all trials that could have, shape (n_candidates,).
        """
        rows = np.flatnonzero(self.is_declared(name))
        if self.is_chronological or not len(rows):
            return rows[:1]
        return self._introducing_trials[self._space_indices[rows[0]]]

    def is_in_first_trial(self, name: str) -> bool:
        """Return whether the first trial had `name` in its space."""
        return bool(self.is_declared(name)[:1].all())

    def is_predeclared(self, name: str) -> bool:
        """Return whether `name` was certainly in the space before any trial ran."""
        return self.indices[name] < self._predeclared_count

    def evaluate_conditions(self, conditions: Iterable[Condition]) -> Bools:
        """Return which trials satisfy all `conditions`, shape (n_trials,)."""
        mask = np.ones(len(self.is_complete), bool)
        for parent, values in conditions:
            mask &= pd.Series(self.active_values[parent], dtype=object).isin(values).to_numpy()
        return mask

    def is_in_scope(self, name: str) -> Bools:
        """Return which trials satisfy any declared scope of `name`, shape (n_trials,)."""
        return np.logical_or.reduce(list(map(self.evaluate_conditions, self.scopes[name])))

    def get_levels(self, name: str) -> tuple[Any, ...]:
        """Return all values of `name`, or () for a float or a wide integer range."""
        domain = self.domains[name]
        if isinstance(domain, ChoiceDomain):
            return domain.choices
        if not domain.integer or domain.high - domain.low > SETTINGS.max_levels:
            return ()
        return tuple(range(int(domain.low), int(domain.high) + 1, int(domain.step or 1)))

    @cached_property
    def _introducing_trials(self) -> list[Ints]:
        """For each space, smallest first, its trials with all new names at their defaults."""
        trials_by_space = []
        for index, space in enumerate(self._spaces):
            rows = at_default = np.flatnonzero(self._space_indices == index)
            for name in space - self._spaces[index - 1] if index else ():
                values = self.recorded_values[name][at_default]
                at_default = at_default[pd.isna(values) | (values == self.defaults[name])]
            trials_by_space.append(at_default if len(at_default) else rows)
        return trials_by_space

    @cached_property
    def _predeclared_count(self) -> int:
        """The first trial appends names at their defaults, so all earlier names preceded it."""
        first_rows = [0] if self.is_chronological else self._introducing_trials[0]
        counts = np.zeros(len(first_rows), int)
        for index, name in enumerate(self.names):
            values = self.recorded_values[name][first_rows]
            counts[pd.notna(values) & (values != self.defaults[name])] = index + 1
        return int(counts.min())

    def _get_observed_values(self, name: str) -> list[Any]:
        return [value for value in dict.fromkeys(self.recorded_values[name]) if value is not None]

    def _build_domain(self, project: Project, name: str) -> Domain:
        observed = self._get_observed_values(name)
        if name not in project.tuned_names and len(observed) == 1:  # With tune_new_entries=False.
            return ChoiceDomain(tuple(observed))
        return merge_declarations(project.declarations[name], observed)

    def _resolve_condition(self, condition: Condition) -> Condition:
        """Convert the values of `condition` to the parent's types, dropping impossible ones."""
        parent, values = condition
        possible = dict.fromkeys([*self.get_levels(parent), *self._get_observed_values(parent)])
        return Condition(parent, tuple(v for v in possible if {v, str(v)} & set(values)))
