"""Short runs of the paper's section 4; a proportion's standard error is about 0.03."""

import pytest

from tests.simulations.selection import estimate_bias, estimate_power

SAMPLES = 200


@pytest.mark.parametrize(
    ("third", "node_model", "dependence"),
    [("n", "multiple", "strong"), ("s", "simple", "weak")],
)
def test_variable_selection_is_unbiased(third, node_model, dependence):
    assert estimate_bias(third, node_model, dependence, SAMPLES).between(0.1, 0.3).all()


def test_only_the_trend_adjusted_test_detects_nonlinearity():
    assert estimate_power("Linlinquad", True, SAMPLES)["x1"] > 0.8
    assert estimate_power("Linlinquad", False, SAMPLES)["x1"] < 0.05
    assert estimate_power("Linlin", True, SAMPLES).between(0.1, 0.3).all()
