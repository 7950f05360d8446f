"""Compiled traversal of many trees at once.

All trees share one array of nodes. The roots come first, and a right child follows its sibling.
Each traversal processes a queue and is branchless: split outcomes are unpredictable, and a
mispredicted branch costs more than a node visit. A queue entry has the node index in its low 32
bits, and two 16-bit fields above it.

A row of k inputs is stored as 2k + 2 float32 *slots*: each input twice, with NaN as -inf and as
+inf, and then two zeros that leaves read.
"""

import numpy as np
from numpy.typing import NDArray

from xbo_adapters.arrays import Floats
from xbo_plugins._utils.runtime import jit_compile

# `slot` is twice the input index, plus 1 if NaN goes right. A leaf's `left` is its own index.
# `rank` is the threshold's index among the sorted thresholds of its input.
NODE_DTYPE = np.dtype([("slot", "u4"), ("threshold", "f4"), ("left", "u4"), ("rank", "u4")])
MAX_GRID_SIZE = 2**16 - 1

Floats32 = NDArray[np.float32]
UInts64 = NDArray[np.uint64]

# Levels that every tree descends between two checks for leaves.
_STRIDE = 4
_u64 = np.uint64
_ZERO, _ONE = _u64(0), _u64(1)
_NODE_MASK, _FIELD_MASK, _BYTE_MASK = _u64(2**32 - 1), _u64(2**16 - 1), _u64(2**8 - 1)
_FIRST_SHIFT, _SECOND_SHIFT, _BYTE_SHIFT = _u64(32), _u64(48), _u64(8)
_PARITY_SIGNS = np.array([(-1.0) ** byte.bit_count() for byte in range(2**8)])


@jit_compile()
def sum_leaves(nodes: np.ndarray, values: Floats, tree_count: int, rows: Floats32) -> Floats:
    """Sum the values of the leaves that each row reaches.

    Args:
        nodes: `NODE_DTYPE` records, shape (n_nodes,).
        values: Node values, shape (n_nodes,).
        tree_count: The number of roots.
        rows: Slots, shape (n, 2k + 2).

    Returns:
        The sums of the values and of their squares, shape (2, n).
    """
    sums = np.zeros((2, len(rows)))
    cursors = np.empty(tree_count, np.uint32)
    for row in range(len(rows)):
        slots, active_count = rows[row], _u64(tree_count)
        total = squared_total = 0.0
        for tree in range(tree_count):
            cursors[tree] = tree
        while active_count:
            for _ in range(_STRIDE):
                for i in range(active_count):
                    node = nodes[cursors[i]]
                    cursors[i] = node["left"] + _u64(slots[node["slot"]] > node["threshold"])
            remaining = _ZERO
            for i in range(active_count):
                index = cursors[i]
                is_leaf = _u64(nodes[index]["left"] == index)
                value = values[index] * is_leaf
                cursors[remaining] = index
                remaining = remaining + _ONE - is_leaf
                total, squared_total = total + value, squared_total + value * value
            active_count = remaining
        sums[0, row], sums[1, row] = total, squared_total
    return sums


@jit_compile()
def sum_along_axis(
    nodes: np.ndarray,
    values: Floats,
    tree_count: int,
    rows: Floats32,
    swept_input: int,
    thresholds: Floats32,
    grid: Floats32,
    offset: float,
) -> Floats:
    """Sum the leaf values while one input is swept over a grid.

    A queue entry's fields are the start and stop of the grid interval that reaches its node.

    Args:
        nodes: `NODE_DTYPE` records, shape (n_nodes,).
        values: Node values, shape (n_nodes,).
        tree_count: The number of roots.
        rows: Slots, shape (n, 2k + 2), with -inf in both slots of the swept input.
        swept_input: The index of the swept input.
        thresholds: Its sorted, unique thresholds.
        grid: Its non-decreasing values, shape (g,), g <= `MAX_GRID_SIZE`.
        offset: A constant added to every sum.

    Returns:
        Sums, shape (n, g).
    """
    size, cuts = len(grid), _count_left_points(grid, thresholds)
    sums, increments = np.empty((len(rows), size)), np.empty(size + 1)
    queue, leaves = np.empty(len(nodes) + 2, np.uint64), np.empty(len(nodes) + 1, np.uint64)
    for row in range(len(rows)):
        slots, increments[:] = rows[row], 0.0
        for tree in range(tree_count):
            queue[tree] = _u64(tree) | _u64(size) << _SECOND_SHIFT
        head, tail, leaf_count = _ZERO, _u64(tree_count), _ZERO
        while head < tail:
            pending = queue[head:tail]
            _advance_entries(nodes, slots, pending, swept_input)
            head = tail
            for i in range(_u64(len(pending))):
                entry = pending[i]
                node = nodes[entry & _NODE_MASK]
                is_leaf = _u64(node["left"] == entry & _NODE_MASK)
                is_fork = _u64(_u64(node["slot"]) >> _ONE == _u64(swept_input))
                cut, left = cuts[node["rank"] * is_fork], entry & ~_NODE_MASK | _u64(node["left"])
                # The swept input's slots are -inf, so a fork's first entry goes left.
                child = left + _u64(slots[node["slot"]] > node["threshold"])
                queue[tail] = child ^ (child >> _SECOND_SHIFT ^ cut) * is_fork << _SECOND_SHIFT
                queue[tail + _ONE] = (left + _ONE) & ~(
                    _FIELD_MASK << _FIRST_SHIFT
                ) | cut << _FIRST_SHIFT
                leaves[leaf_count] = entry
                tail, leaf_count = tail + _ONE - is_leaf + is_fork, leaf_count + is_leaf
        for i in range(leaf_count):
            entry = leaves[i]
            increments[entry >> _FIRST_SHIFT & _FIELD_MASK] += values[entry & _NODE_MASK]
            increments[entry >> _SECOND_SHIFT] -= values[entry & _NODE_MASK]
        total = 0.0
        for point in range(size):
            total += increments[point]
            sums[row, point] = total + offset
    return sums


@jit_compile(inline="always")
def _advance_entries(
    nodes: np.ndarray, slots: Floats32, entries: UInts64, swept_input: int
) -> None:
    """Descend `entries`, shape (q,), in place up to a fork or leaf; cheaper than queueing."""
    for _ in range(_STRIDE - 1):
        for i in range(_u64(len(entries))):
            entry = entries[i]
            node = nodes[entry & _NODE_MASK]
            left = entry & ~_NODE_MASK | _u64(node["left"])
            child = left + _u64(slots[node["slot"]] > node["threshold"])
            is_fork = _u64(_u64(node["slot"]) >> _ONE == _u64(swept_input))
            entries[i] = child ^ (child ^ entry) & -is_fork


@jit_compile(inline="always")
def _count_left_points(grid: Floats32, thresholds: Floats32) -> UInts64:
    """Count the grid points <= each of t thresholds; shape (t + 1,), so that it is never empty."""
    counts, count = np.zeros(len(thresholds) + 1, np.uint64), 0
    for rank in range(len(thresholds)):
        while count < len(grid) and grid[count] <= thresholds[rank]:
            count += 1
        counts[rank] = count
    return counts


@jit_compile()
def sum_coalitions(
    nodes: np.ndarray,
    values: Floats,
    tree_count: int,
    rows: Floats32,
    baseline: Floats32,
    slot_bits: UInts64,
    group_count: int,
) -> Floats:
    """Sum the leaf values for every coalition between each row and the baseline.

    A queue entry's fields are the groups that a coalition must include, and must exclude, to reach
    its node.

    Args:
        nodes: `NODE_DTYPE` records, shape (n_nodes,).
        values: Node values, shape (n_nodes,).
        tree_count: The number of roots.
        rows: Slots, shape (n, 2k + 2).
        baseline: The baseline's slots, shape (2k + 2,).
        slot_bits: Each slot's bit in a coalition mask, or 0, shape (2k + 2,).
        group_count: The number of bits in a coalition mask, at most 16.

    Returns:
        Sums indexed by coalition mask, shape (n, 2**group_count).
    """
    sums = np.zeros((len(rows), 1 << group_count))
    queue, leaves = np.empty(len(nodes) + 2, np.uint64), np.empty(len(nodes) + 1, np.uint64)
    for row in range(len(rows)):
        slots, table = rows[row], sums[row]
        for tree in range(tree_count):
            queue[tree] = tree
        head, tail, leaf_count = _ZERO, _u64(tree_count), _ZERO
        while head < tail:
            entry = queue[head]
            node = nodes[entry & _NODE_MASK]
            is_leaf, bit = _u64(node["left"] == entry & _NODE_MASK), slot_bits[node["slot"]]
            side = _u64(slots[node["slot"]] > node["threshold"])
            is_different = side ^ _u64(baseline[node["slot"]] > node["threshold"])
            is_included = _u64(entry >> _FIRST_SHIFT & bit != 0)
            is_excluded = _u64(entry >> _SECOND_SHIFT & bit != 0)
            is_fork = is_different & ~(is_included | is_excluded)
            left = entry & ~_NODE_MASK | _u64(node["left"])
            queue[tail] = left + (side ^ is_different & is_excluded) | bit * is_fork << _FIRST_SHIFT
            queue[tail + _ONE] = left + (side ^ _ONE) | bit << _SECOND_SHIFT
            leaves[leaf_count] = entry
            head, tail, leaf_count = (
                head + _ONE,
                tail + _ONE - is_leaf + is_fork,
                leaf_count + is_leaf,
            )
        for i in range(leaf_count):
            entry = leaves[i]
            included, excluded = entry >> _FIRST_SHIFT & _FIELD_MASK, entry >> _SECOND_SHIFT
            _add_dividends(table, included, excluded, values[entry & _NODE_MASK])
        # The zeta transform converts the dividends to coalition values.
        for group in range(group_count):
            group_bit = _ONE << _u64(group)
            for pair in range(_u64(len(table)) >> _ONE):
                subset = _u64(pair) + (_u64(pair) & ~(group_bit - _ONE))
                table[subset + group_bit] += table[subset]
    return sums


@jit_compile(inline="always")
def _add_dividends(table: Floats, included: np.uint64, excluded: np.uint64, value: float) -> None:
    """Add one leaf's Möbius dividends to `table`, shape (2**group_count,).

    The leaf contributes `value` to the coalitions with all of `included` and none of `excluded`.
    """
    table[included] += value
    subset = excluded
    while subset:
        sign = _PARITY_SIGNS[subset & _BYTE_MASK] * _PARITY_SIGNS[subset >> _BYTE_SHIFT]
        table[included | subset] += sign * value
        subset = (subset - _ONE) & excluded
