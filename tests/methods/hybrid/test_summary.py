"""The contents of a hybrid's summary, and the conditions of its diagnostics."""

import numpy as np
import pandas as pd
import pytest

from lotustree import cart_logit
from tests.methods.hybrid.samples import (
    FORMULA,
    draw_outcomes,
    simulate_steps_and_slopes,
)

DATA, INCOMPLETE_DATA = (
    simulate_steps_and_slopes(),
    simulate_steps_and_slopes(missing_rate=0.2),
)
SMALL = {"max_depth": 2, "min_leaf": 100, "cv": None}


def get_summary_text(results, detail=False):
    return " ".join(results.summary(detail=detail).as_text().split())


def test_well_specified_model_has_no_diagnostics():
    results = cart_logit(FORMULA, DATA).fit(max_depth=2)
    text = get_summary_text(results)
    assert f"likelihood ratio {results.lr_test().statistic:,.2f} on 2 df" in text
    assert all(f" {name} " in text for name in results.params.index)
    assert "overstate the evidence" in text
    assert "Cautions" not in text


def test_large_tree_is_truncated_unless_detail_is_true():
    results = cart_logit(FORMULA, INCOMPLETE_DATA).fit(cv=None, min_leaf=5)
    lines = results.summary().as_text().splitlines()
    assert len(lines) < 100 < results.n_leaves
    assert max(map(len, lines)) <= 80
    text = get_summary_text(results, detail=True)
    assert all(f" {name} " in text for name in results.params.index)
    assert "Surrogates" in text


def simulate_noise():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(200, 60))).add_prefix("x")
    return data.assign(y=draw_outcomes(np.zeros(200), rng))


def simulate_leaf_specific_slope():
    linear_predictor = np.where(DATA.u > 0, 2 + 2 * DATA.x, -1)
    return DATA.assign(y=draw_outcomes(linear_predictor, np.random.default_rng(0)))


@pytest.mark.parametrize(
    ("formula", "data", "options", "message"),
    [
        ("y ~ .", simulate_noise(), {"cv": 3}, "worse than by the overall event rate"),
        ("y ~ .", simulate_noise(), {"max_depth": 0}, "rows of the rarer outcome"),
        (
            "y ~ s(u) + f(x)",
            simulate_leaf_specific_slope(),
            {"max_depth": 1},
            "slopes fit poorly",
        ),
        (FORMULA, DATA.assign(y=DATA.y * (DATA.u < 1)), {}, "Only one outcome"),
        ("y ~ f(x)", DATA.assign(y=DATA.x > 0), {}, "Firth's"),
        ("y ~ f(x) + f(z)", DATA.assign(z=2 * DATA.x), {}, "earlier terms: z"),
        (FORMULA, INCOMPLETE_DATA, {"missing": "tree"}, "are predicted by the tree"),
    ],
)
def test_diagnostic_is_reported(formula, data, options, message):
    assert message in get_summary_text(cart_logit(formula, data).fit(**SMALL | options))


@pytest.mark.parametrize("formula", [FORMULA, "y ~ f(np.log(z)) + s(u)"])
def test_plots_include_validation_rows(formula):
    second = simulate_steps_and_slopes(500, seed=1)
    validated = cart_logit(formula, DATA).fit(validation=second, max_depth=0)
    pooled = cart_logit(formula, pd.concat([DATA, second])).fit(max_depth=0)
    first, second = (r.plot_leaves("z").axes[0].lines for r in (validated, pooled))
    assert len(first) == len(second) > 0
    for actual, expected in zip(first, second, strict=True):
        np.testing.assert_allclose(actual.get_xydata(), expected.get_xydata())


def test_pure_leaf_diagnostic_refers_to_complete_cases():
    data = DATA.assign(y=DATA.y * (DATA.u < 0), x=DATA.x.where(DATA.index % 50 > 0))
    data.loc[data.x.isna(), "y"] = 1
    results = cart_logit("y ~ f(x) + s(u)", data).fit(
        max_depth=1, cv=None, missing="tree"
    )
    right_rows = data[results.predict(which="node") == 3]
    assert right_rows.y.any()
    assert not right_rows.dropna().y.any()
    assert "occurs in the complete rows of leaf 3." in get_summary_text(results)


def test_prune_on_tree_reports_the_null_deviance():
    text = get_summary_text(cart_logit(FORMULA, DATA).fit(**SMALL, prune_on="tree"))
    counts = DATA.y.value_counts()
    null_deviance = -2 * counts @ np.log(counts / len(DATA))
    assert f"({null_deviance:,.2f} with no split)" in text
    assert "the deviance with no split is the null deviance" in text
