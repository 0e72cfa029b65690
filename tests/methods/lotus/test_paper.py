"""The three trees in Chan and Loh (2004), grown and not imposed."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from lotustree import datasets, lotus
from tests.public_datasets import load_dataset

BIRTH_FORMULA = (
    "low ~ n(age) + n(lwt) + c(race) + c(smoke) + c(ht) + c(ui) + s(ptl) + s(ftv)"
)


def get_leaf_counts(results):
    leaves = results.nodes.loc[results.leaves]
    return {node_id: (row.events, row.nobs) for node_id, row in leaves.iterrows()}


def test_figure_1_birth_weight():
    results = (
        lotus(BIRTH_FORMULA, datasets.birth()).fit(preset="paper").prune(n_leaves=2)
    )
    assert list(results.nodes.rule[[2, 3]]) == ["ptl <= 0", "ptl > 0"]
    assert get_leaf_counts(results) == {2: (41, 159), 3: (18, 30)}
    assert_allclose(results.nodes.deviance, [227.1234, 176.8541, 36.4186], atol=5e-5)
    assert list(results.params[2].index) == ["Intercept", "age", "lwt"]
    assert_allclose(results.params[2], [1.228111, -0.047130, -0.009473], atol=5e-7)
    assert_allclose(results.params[3], [5.813811, -0.124644, -0.019062], atol=5e-7)


def test_figure_1_root_tests():
    tests = (
        lotus(BIRTH_FORMULA, datasets.birth())
        .fit(preset="paper")
        .prune(n_leaves=2)
        .split_tests.loc[1]
    )
    tests = tests.loc[["ptl", "ui", "smoke", "ht", "lwt", "race", "age", "ftv"]]
    expected = [16.8639, 5.4008, 4.9237, 4.3880, 7.1882, 5.0048, 4.0777, 2.5384]
    assert_allclose(tests.statistic, expected, atol=5e-5)
    assert list(tests.df) == [3, 1, 1, 1, 3, 2, 3, 2]
    assert tests.pvalue.is_monotonic_increasing
    assert list(tests.chosen) == [True] + [False] * 7


def test_figure_6_cylinder_bands():
    data, formula = load_dataset("bands")
    results = (
        lotus(formula, data).fit(preset="paper", node_model="simple").prune(n_leaves=2)
    )
    press = results.split_tests.loc[1, "press"]
    assert (press.chosen, press.df) == (True, 7)
    assert press.statistic == pytest.approx(42.4699, abs=5e-5)
    assert set(data.press[results.predict(which="node") == 2]) == {815, 821}
    assert get_leaf_counts(results) == {2: (40, 97), 3: (138, 180)}
    assert list(results.nodes.regressors[[2, 3]]) == [("current",), ("roller",)]
    assert_allclose(results.nodes.deviance[[2, 3]], [112.664, 178.585], atol=5e-4)


@pytest.fixture(scope="module")
def insurance():
    data, formula = load_dataset("coil_train")
    results = lotus(formula, data).fit(
        preset="paper", node_model="simple", min_leaf=10, cv=None
    )
    return results.prune(n_leaves=5)


def test_figure_10_insurance(insurance):
    nodes, leaves = insurance.nodes, [2, 7, 13, 24, 25]
    splits = {1: "apersaut", 3: "moshoofd", 6: "pplezier", 12: "pbrand"}
    assert nodes.split_variable[~nodes.is_leaf].to_dict() == splits
    counts = [(72, 2845), (139, 1019), (10, 18), (43, 1114), (84, 826)]
    assert get_leaf_counts(insurance) == dict(zip(leaves, counts, strict=True))
    names = ["maut1", "pbrand", "pwapart", "ppersaut", "mopllaag", "aplezier"]
    assert list(nodes.regressors[[*leaves, 6]]) == [(name,) for name in names]
    deviances = [657.742, 773.613, 16.173, 356.027, 530.058, 962.698]
    assert_allclose(nodes.deviance[[*leaves, 6]], deviances, atol=5e-4)


def test_insurance_test_set_counts(insurance):
    data, _ = load_dataset("coil_test")
    probability = insurance.predict(data)
    threshold = np.quantile(probability, 0.8)
    assert threshold == pytest.approx(0.0877, abs=5e-5)
    assert (
        (probability > threshold).sum(),
        data.caravan[probability > threshold].sum(),
    ) == (715, 102)
    assert (
        (probability == threshold).sum(),
        data.caravan[probability == threshold].sum(),
    ) == (123, 12)
