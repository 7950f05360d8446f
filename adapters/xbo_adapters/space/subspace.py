"""Spaces derived from another: over a restricted region, or over some hyperparameters."""

import copy
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import ConfigSpace
import numpy as np
from ConfigSpace import (
    AndConjunction,
    CategoricalHyperparameter,
    ConfigurationSpace,
    Constant,
    ForbiddenAndConjunction,
    ForbiddenEqualsClause,
    ForbiddenInClause,
    InCondition,
    OrConjunction,
    OrdinalHyperparameter,
    UniformFloatHyperparameter,
    UniformIntegerHyperparameter,
)
from ConfigSpace.hyperparameters import Hyperparameter, NumericalHyperparameter

from xbo_adapters.arrays import Bools, Floats
from xbo_adapters.errors import OptionError
from xbo_adapters.space.axis import Axis
from xbo_adapters.space.constraints import get_compared_coordinates
from xbo_adapters.space.domains import NumberDomain
from xbo_adapters.space.encoding import Encoding
from xbo_adapters.space.forbidden import ForbiddenBeyondBound, evaluate_clause, is_less_equal_clause
from xbo_adapters.space.settings import SPACE_SETTINGS


def build_subspace(region: Encoding, default: Floats | None = None) -> ConfigurationSpace:
    """Build a uniform space of the allowed values, with the constraints that still apply.

    Args:
        region: A restricted encoding. Hyperparameters that cannot be active in it are omitted.
        default: A filled, allowed vector inside `region`, shape (d,). Sampled if None.

    Returns:
        A new space, whose default configuration is `default`.
    """
    if default is None:
        # ConfigSpace rejects a default in which the parent of a "not equal" condition is inactive.
        samples = region.sample(SPACE_SETTINGS.default_candidates, np.random.default_rng(0))
        default = samples[np.isnan(region.deactivate(samples)).sum(axis=1).argmin()]
    rewriter = _ConstraintRewriter(region)
    conditions = []
    for axis, value in zip(region.axes, region.decode(default[None])[0].values(), strict=True):
        hyperparameter = _build_hyperparameter(axis, value)
        if condition := rewriter.rewrite_activation(axis.name, hyperparameter):
            rewriter.hyperparameters[axis.name] = hyperparameter
            conditions += [] if condition is True else [condition]
    clauses = map(rewriter.rewrite_clause, region.space.forbidden_clauses)
    space = ConfigurationSpace(name=region.space.name)
    space.add(*rewriter.hyperparameters.values(), *conditions, *filter(None, clauses))
    return space


def project_space(space: ConfigurationSpace, names: Collection[str]) -> ConfigurationSpace:
    """Build the space of the hyperparameters `names`, with the constraints that involve no other.

    Raises:
        OptionError: If the condition of one of `names` depends on an omitted hyperparameter.
    """
    space = copy.deepcopy(space)  # Adding a constraint to a space rebinds its vector indices.
    for name in names:
        if omitted := [
            parent.name for parent in space.parents_of[name] if parent.name not in names
        ]:
            raise OptionError(
                f"{name!r} is active only for some values of {omitted[0]!r}. "
                f"Add {omitted[0]!r} to hyperparameters=."
            )
    projected = ConfigurationSpace(name=space.name)
    projected.add(
        *(space[name] for name in names),
        *(condition for name in names for condition in space.parent_conditions_of[name]),
        *(clause for clause in space.forbidden_clauses if _list_operands(clause) <= set(names)),
    )
    return projected


def _list_operands(clause: Any) -> set[str]:
    """Return the names of the hyperparameters in the forbidden `clause`."""
    if hasattr(clause, "components"):
        return set().union(*map(_list_operands, clause.components))
    operands = (clause.left, clause.right) if hasattr(clause, "left") else (clause.hyperparameter,)
    return {operand.name for operand in operands}


def _build_hyperparameter(axis: Axis, default: Any) -> Hyperparameter:
    domain = axis.allowed_domain
    if axis.size == 1:
        return Constant(axis.name, default)
    if isinstance(domain, NumberDomain) and not domain.is_stepped:
        cls: Any = UniformIntegerHyperparameter if domain.integer else UniformFloatHyperparameter
        return cls(axis.name, domain.low, domain.high, default_value=default, log=domain.log)
    # ConfigSpace has no steps, so stepped values are enumerated.
    cls = OrdinalHyperparameter if axis.is_ordered else CategoricalHyperparameter
    return cls(axis.name, axis.decode(axis.build_grid(int(axis.size))), default_value=default)


class _ConstraintRewriter:
    """Rewrites conditions and forbidden clauses in terms of the restricted hyperparameters.

    A constraint that is constant over the region is rewritten to True or False.

    Attributes:
        hyperparameters: The restricted hyperparameters that can be active, added parents first.
    """

    def __init__(self, region: Encoding) -> None:
        self._region = region
        self.hyperparameters: dict[str, Hyperparameter] = {}

    def rewrite_activation(self, name: str, child: Hyperparameter) -> Any:
        """Return the condition under which `name` is active, as a condition of `child`."""
        conditions = self._region.space.parent_conditions_of[name]
        parts = [self._rewrite_condition(condition, child) for condition in conditions]
        return _simplify_conjunction(parts, AndConjunction, identity=True)

    def rewrite_clause(self, clause: Any) -> Any:
        """Return the forbidden `clause` for the restricted hyperparameters."""
        if isinstance(clause, ForbiddenBeyondBound):
            return clause.rebind(self.hyperparameters) or False
        if hasattr(clause, "components"):
            parts = [self.rewrite_clause(part) for part in clause.components]
            is_and = isinstance(clause, ForbiddenAndConjunction)
            return _simplify_conjunction(parts, type(clause), identity=is_and)
        if hasattr(clause, "left"):
            sides = [self.hyperparameters.get(side.name) for side in (clause.left, clause.right)]
            return all(side is not None for side in sides) and type(clause)(*sides)
        name = clause.hyperparameter.name
        values, matches = self._evaluate_comparison(name, clause, partial(evaluate_clause, clause))
        if not matches.any():
            return False
        operand = self.hyperparameters[name]
        if isinstance(operand, Constant):
            return ForbiddenEqualsClause(operand, operand.value)
        if isinstance(clause, ForbiddenInClause) or not isinstance(
            operand, NumericalHyperparameter
        ):
            return ForbiddenInClause(operand, values)
        if matches.all():
            return ConfigSpace.ForbiddenGreaterThanEqualsClause(operand, operand.lower)
        if is_less_equal_clause(clause):  # Optimizers sample with its inverted array form.
            return ConfigSpace.ForbiddenOrConjunction(
                ConfigSpace.ForbiddenLessThanClause(operand, clause.value),
                ForbiddenEqualsClause(operand, clause.value),
            )
        return type(clause)(operand, clause.value)

    def _rewrite_condition(self, condition: Any, child: Hyperparameter) -> Any:
        if hasattr(condition, "components"):
            parts = [self._rewrite_condition(part, child) for part in condition.components]
            is_and = not isinstance(condition, OrConjunction)
            return _simplify_conjunction(parts, type(condition), identity=is_and)
        name, predicate = condition.parent.name, condition.satisfied_by_vector_array
        values, matches = self._evaluate_comparison(name, condition, predicate)
        # ConfigSpace's "not equal" is also satisfied while the parent is inactive.
        if predicate(np.full((len(self._region.axes), 1), np.nan))[0]:
            if matches.all():
                return True
            if self.rewrite_activation(name, child) is not True:
                return type(condition)(child, self.hyperparameters[name], condition.value)
        if not matches.any():
            return False
        if matches.all():
            return self.rewrite_activation(name, child)
        parent = self.hyperparameters[name]
        if isinstance(parent, NumericalHyperparameter) and not isinstance(condition, InCondition):
            return type(condition)(child, parent, condition.value)
        return InCondition(child, parent, values)

    def _evaluate_comparison(
        self, name: str, comparison: Any, predicate: Callable[[Floats], Bools]
    ) -> tuple[list[Any], Bools]:
        """Evaluate a comparison on a grid of allowed values.

        Args:
            name: The compared hyperparameter.
            comparison: A leaf condition or forbidden clause.
            predicate: Evaluates `comparison` on transposed vectors, shape (d, n).

        Returns:
            The matching values, and which grid points match, shape (n,).
        """
        if name not in self.hyperparameters:
            return [], np.zeros(0, bool)
        column = self._region.get_column(name)
        axis = self._region.axes[column]
        if isinstance(self.hyperparameters[name], NumericalHyperparameter):
            # On an interval, the ends and the compared values decide any comparison.
            compared = np.array(get_compared_coordinates(comparison), float)
            grid = np.union1d(axis.build_grid(3), compared[axis.contains(compared)])
        else:
            grid = axis.build_grid(int(axis.size))
        by_column = np.zeros((len(self._region.axes), len(grid)))
        by_column[column] = grid
        matches = predicate(by_column)
        return list(dict.fromkeys(axis.decode(grid[matches]))), matches


def _simplify_conjunction(parts: list[Any], conjunction: Any, *, identity: bool) -> Any:
    """Combine `parts` with the class `conjunction`, folding constants and removing duplicates.

    `identity` is the operator's neutral element: True for "and", False for "or".
    """
    if any(part is (not identity) for part in parts):
        return not identity
    operands = list({str(part): part for part in parts if part is not identity}.values())
    return conjunction(*operands) if len(operands) > 1 else next(iter(operands), identity)
