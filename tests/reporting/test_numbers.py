from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lotustree.reporting.numbers import (
    format_log_pvalue,
    format_number,
    format_odds_ratio,
    format_percentage,
    format_pvalue,
)


@given(st.floats(-1e300, 1e300, allow_subnormal=False))
def test_format_number_bounds_length_and_relative_error(value):
    assert len(format_number(value)) <= 11
    assert float(format_number(value)) == pytest.approx(value, rel=0.05, abs=0)


def test_values_do_not_round_to_zero_or_one():
    assert [format_percentage(x) for x in (0, 1e-5, 0.99999, 1)] == [
        "0.0%",
        "<0.1%",
        ">99.9%",
        "100.0%",
    ]
    assert format_pvalue(1e-9) == "<0.001"
    assert format_odds_ratio(1.000042) == "1.000042"


@given(st.floats(-5000, 0))
def test_format_log_pvalue_rounds_correctly(log_pvalue):
    formatted = Decimal(format_log_pvalue(log_pvalue))
    half_step = Decimal(5).scaleb(formatted.as_tuple().exponent - 1)
    assert abs(formatted - Decimal(log_pvalue).exp()) <= half_step * Decimal("1.000001")
