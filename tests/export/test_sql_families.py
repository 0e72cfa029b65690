"""Each family's inverse link, exposures and constant offsets in every engine."""

import numpy as np
import pandas as pd
import pytest

from lotustree import lotus
from tests.simulations.families import FAMILIES, simulate_two_leaves


@pytest.mark.parametrize("name", FAMILIES)
def test_sql_equals_predict_in_both_tails(database, name):
    data = simulate_two_leaves(name)
    has_log_link = name in ("poisson", "gamma", "negative_binomial")
    results = lotus(
        "y ~ x + shared(v) | z + g",
        data,
        family=FAMILIES[name],
        exposure="years" if has_log_link else None,
    ).fit()
    extremes = np.geomspace(1e-3, 1e4, 40)
    rows = data.head(80).assign(x=np.append(extremes, -extremes))
    for options in (
        {},
        {"offset": -2.5},
        {"exposure": 3} if has_log_link else {"offset": 0},
    ):
        actual = database.score_rows(results, rows, **options)
        is_binary = name in ("logit", "probit", "cloglog")
        pd.testing.assert_series_equal(
            actual["probability" if is_binary else "mean"],
            results.predict(rows, **options),
            check_names=False,
            rtol=1e-9,
            atol=1e-12,
        )
