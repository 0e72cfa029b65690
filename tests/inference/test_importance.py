import numpy as np
import pytest
from scipy import stats

from lotustree import lotus
from lotustree.inference.importance import compute_importance
from lotustree.tree.split import Branching, Split
from lotustree.tree.structure import Tree
from tests.inference.peers import fit_simulated
from tests.simulations.processes import ALL_PROCESSES


def test_node_takes_maximum_of_itself_and_its_children():
    tree = Tree.from_branchings({1: Branching((Split(0),), True)})
    squares = np.array([[41, 21, 0.2, np.nan], [2, 16, 0.5, 4], [3, 11, 0.1, np.nan]])
    actual = compute_importance(tree, stats.chi2.logsf(squares, 1))
    assert actual == pytest.approx([40, 25, 0, 3])


def test_p_values_below_the_smallest_float_still_rank():
    actual = compute_importance(
        Tree.from_branchings({}), np.array([[-5000.0, -4000.0]])
    )
    assert actual == pytest.approx([10_000, 8000], rel=0.01)


def test_true_split_variables_rank_first():
    scores = fit_simulated("steps", 2000, preset="paper")[1].importance()
    assert list(scores.index[:2]) == ["g", "z1"]
    assert scores["z1"] > 4 * scores.iloc[2]


def test_importance_is_unbiased_by_level_count():
    scores = []
    for seed in range(30):
        data = ALL_PROCESSES["no split"].draw_sample(600, seed)
        model = lotus("y ~ f(x1) + f(x2) + c(trt) + c(site)", data)
        scores.append(
            model.fit(preset="paper", cv=None, max_depth=0).importance()[
                ["trt", "site"]
            ]
        )
    assert np.mean(scores, axis=0).max() < 1.3
