import itertools
from types import SimpleNamespace

import numpy as np
import pytest

from tests.plugins.hypershap.games import create_explainer, make_unit_cube
from xbo_plugins.search.evaluator import ScoreEvaluator, build_cartesian_product

PROBLEM = create_explainer(lambda x: x.x000 + x.x001, make_unit_cube(2)).problem
FAILS_ABOVE_HALF = SimpleNamespace(is_unsafe=lambda vectors: vectors[:, 0] > 0.5)


@pytest.mark.parametrize("sizes", [(), (1,), (2, 1, 3), (2, *[1] * 100, 2)])
def test_cartesian_product_matches_itertools(sizes):
    grids = [np.arange(size) + 0.5 * index for index, size in enumerate(sizes)]
    assert build_cartesian_product(grids).tolist() == list(map(list, itertools.product(*grids)))


@pytest.mark.parametrize("sign", [1, -1])
def test_evaluator_masks_predicted_failures(sign):
    evaluator = ScoreEvaluator(PROBLEM, sign, feasibility=FAILS_ABOVE_HALF)
    points = np.array([[0.25, 0.5], [0.75, 0.5]])
    assert evaluator.compute_scores(points).tolist() == [sign * 0.75, -np.inf]
    assert evaluator.predict(points).low.tolist() == [0.75, -np.inf]
    line = evaluator.compute_lines(points[0])[0]
    assert np.array_equal(np.isfinite(line.scores), line.grid <= 0.5)
    assert line.grid[line.start_index] == 0.25
