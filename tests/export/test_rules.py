import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lotustree import LotusError
from tests.export.planted import (
    COMPUTED,
    PLAIN,
    RandomTreeModel,
    assert_rules_select,
    simulate_mixed_data,
)

TRAINING = simulate_mixed_data(0)
ROWS = pd.concat([TRAINING, simulate_mixed_data(1, new=True)], ignore_index=True)
ROWS["coded"] = ROWS["coded"].astype("category")


def assert_rules_match(model, data=ROWS):
    assert_rules_select(model.rules(), data, model.compute_expected(data)[0])


@pytest.mark.parametrize("term", PLAIN + COMPUTED[:-1])
def test_rules_on_one_variable_select_each_leaf(term):
    assert_rules_match(RandomTreeModel(term, TRAINING, splits=4, surrogates=0))


@pytest.mark.parametrize(
    "term",
    [
        "np.where(x > 0, pos, -k)",
        "np.where(x > 0, 'up', 'down')",
        "abs(x - 1)",
        "(when - pd.Timestamp('2020-03-01')).dt.days",
        "zoned.dt.hour",
    ],
)
def test_rules_on_methods_of_results(term):
    assert_rules_match(RandomTreeModel(f"I({term})", TRAINING, splits=4, surrogates=0))


@given(st.integers(0, 10**6))
def test_rules_follow_surrogates(seed):
    terms = "x + np.log(pos) + g + grade + when + o(nullable) + I(x > 0) + maybe"
    assert_rules_match(RandomTreeModel(terms, TRAINING, seed, splits=3))


@given(
    st.lists(
        st.text(min_size=1),
        min_size=2,
        max_size=4,
        unique_by=lambda series: series.strip().casefold(),
    )
)
def test_any_text_is_a_level(levels):
    data = pd.DataFrame({"g": ["a ? b", *levels] * 2, "y": [0, 1] * (len(levels) + 1)})
    assert_rules_match(RandomTreeModel("c(g)", data, splits=2, surrogates=0), data)


def test_the_root_alone_selects_every_row():
    data = ROWS.set_index(["k", "x"], drop=False)
    assert len(
        data.query(RandomTreeModel("pos", TRAINING, splits=0).rules()[1])
    ) == len(data)


def test_a_deep_rule_merges_its_tests():
    model = RandomTreeModel(
        "x", TRAINING, splits=60, surrogates=0, grow=lambda leaves: -1
    )
    assert max(rule.count("x") for rule in model.rules().values()) <= 2
    assert_rules_match(model)


@pytest.mark.parametrize("name", ["it's", 'a "b"', "a`b", "a#b", "inf", "µg", "a\nb"])
def test_an_awkward_name_works_or_is_refused_by_name(name):
    data = TRAINING[["x", "y"]].rename(columns={"x": name})
    model = RandomTreeModel(".", data, splits=3)
    try:
        model.rules()
    except LotusError as error:
        refusal = str(error)
    else:
        return assert_rules_match(model, data)
    assert repr(name) in refusal
    return None


def test_a_function_of_the_users_is_refused_by_name():
    def squash_values(x):
        return np.tanh(x)

    with pytest.raises(
        LotusError, match=r"cannot express squash_values\(x\).*as a column"
    ):
        RandomTreeModel("squash_values(x)", TRAINING).rules()
