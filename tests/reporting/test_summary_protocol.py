"""The summary's alpha, tables and CSV, and its account of a tree of one leaf."""

import csv
import io

import numpy as np
import pytest
import statsmodels.formula.api as smf

from lotustree import cart_logit, datasets, lotus, mlrp

METHODS = [lotus, cart_logit, mlrp]


@pytest.mark.parametrize("method", METHODS)
def test_interval_is_that_of_odds_ratio(method):
    birth, options = datasets.birth(), {"smoothing": 0} if method is mlrp else {}
    results = method("low ~ f(smoke) + s(ptl)", birth).fit(max_depth=0, **options)
    expected = smf.logit("low ~ smoke", birth).fit(disp=0).conf_int(0.1).loc["smoke"]
    header, _, row = results.summary(alpha=0.1).tables[-1].data
    assert header[-3:] == ["odds ratio", "[0.05", "0.95]"]
    np.testing.assert_allclose(list(map(float, row[-2:])), np.exp(expected), 2e-3)
    assert str(results.summary(True)) == str(results.summary(detail=True))


@pytest.mark.parametrize("method", METHODS)
def test_single_leaf_is_explained(method):
    model = method("low ~ f(age) + s(ftv)", datasets.birth())
    for results, reason in [
        (model.fit(max_depth=0), "at max_depth"),
        (model.fit(), "no significant" if method is lotus else "no larger tree"),
    ]:
        assert reason in dict(results.summary().tables[0].data)["No split"]
        assert "pruned" not in results.nodes["note"][1]


def test_csv_escapes_formulas_but_not_numbers():
    birth = datasets.birth()
    birth["label"] = birth["race"].map({1: "+base", 2: '=1+1,"x"', 3: "@sum"})
    summary = mlrp("label ~ s(age)", birth).fit(max_depth=0).summary()
    cells = [cell for row in csv.reader(io.StringIO(summary.as_csv())) for cell in row]
    assert {'\'=1+1,"x"', "'@sum"} <= set(cells)
    assert not any(cell.startswith(("=", "+", "@")) for cell in cells)
    assert min(float(cell) for cell in cells if cell.startswith("-")) < 0
