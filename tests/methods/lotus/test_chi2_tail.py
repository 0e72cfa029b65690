import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

from lotustree import lotus
from lotustree.methods.lotus.search import split_tests


@pytest.mark.parametrize("df", [1, 2, 3, 8, 51, 400])
@pytest.mark.parametrize("statistic", [500.0, 1199.0, 1201.0, 1500.0, 1e4, 1e7])
def test_log_pvalue_equals_the_integrated_density(statistic, df):
    def compute_density_ratio(step):
        return np.exp((df / 2 - 1) * np.log1p(step / statistic) - step / 2)

    ratio = integrate.quad(compute_density_ratio, 0, np.inf)[0]
    expected = stats.chi2.logpdf(statistic, df) + np.log(ratio)
    log_tail = getattr(
        split_tests.compute_chi2_log_pvalue,
        "py_func",
        split_tests.compute_chi2_log_pvalue,
    )
    assert log_tail(statistic, df) == pytest.approx(expected, rel=1e-8)


def test_variables_are_ranked_where_scipy_underflows():
    rng = np.random.default_rng(0)
    strong = rng.integers(0, 2, 20_000)
    weak, y = (strong ^ (rng.random(20_000) < 0.1) for _ in range(2))
    assert stats.chi2.logsf(20_000 * np.corrcoef(weak, y)[0, 1] ** 2, 1) == -np.inf
    data = pd.DataFrame({"weak": weak, "strong": strong, "y": y})
    results = lotus("y ~ c(weak) + c(strong)", data).fit(max_depth=1, cv=None)
    assert results.nodes.rule[2].startswith("strong")
