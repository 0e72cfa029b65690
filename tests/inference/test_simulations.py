"""Small seeded simulations, with tolerances that reflect their Monte Carlo error."""

import pandas as pd
import pytest

from tests.simulations import lack_of_fit, subgroups
from tests.simulations.coverage import (
    count_covering_intervals,
    estimate_coverage,
    fit_method,
)
from tests.simulations.processes import ALL_PROCESSES


def simulate_intervals(method, name, row_count, samples, **options):
    fits = (
        fit_method(method, name, row_count, seed, **options) for seed in range(samples)
    )
    return pd.DataFrame([count_covering_intervals(name, fit, method) for fit in fits])


@pytest.mark.parametrize(
    ("method", "name", "options"),
    [
        ("lotus", "smooth curve", {}),
        ("lotus", "slope flip", {"preset": "paper", "cv": 5}),
        ("lotus", "no split", {"cv": None, "max_depth": 1}),
        ("cart_logit", "smooth curve", {"cv": None, "max_depth": 2}),
        ("mlrp", "steps", {}),
    ],
)
def test_adjusted_intervals_cover_where_wald_intervals_undercover(
    method, name, options
):
    actual = simulate_intervals(method, name, 1000, 40, **options)
    wald, adjusted = (
        estimate_coverage(actual, name)[0] for name in ("Wald", "default")
    )
    assert wald + 0.02 < adjusted
    assert 0.91 < adjusted < 0.99


@pytest.mark.parametrize("name", ["correlated, missing", "clusters"])
def test_lack_of_fit_test_holds_its_level(name):
    actual = lack_of_fit.get_rejections(
        lack_of_fit.simulate_root_tests(lack_of_fit.NULLS[name], 800, 80)
    )
    assert 0.02 < actual["all variables"].mean() < 0.08
    assert actual["paper, noise variable"].mean() > 0.15


def test_a_flipped_slope_ranks_first():
    tests = lack_of_fit.simulate_root_tests(ALL_PROCESSES["slope flip"], 500, 30)
    assert (
        lack_of_fit.is_reversed_slope_ranked_first(tests, "pvalue_lack_of_fit").mean()
        >= 0.95
    )


def test_a_focus_ignores_a_prognostic_marker_and_finds_a_subgroup():
    prognostic, quick = subgroups.TRIALS["prognostic slope"], {"cv": 5, "max_depth": 2}
    actual = subgroups.simulate_trials(prognostic, 400, 100, cv=None, max_depth=0)
    assert (actual["first"] == "z1").mean() < 0.3
    actual = subgroups.simulate_trials(prognostic, 1000, 20, **quick)
    assert actual["splits"].mean() <= 0.15
    actual = subgroups.simulate_trials(subgroups.TRIALS["subgroup"], 3000, 5, **quick)
    assert (actual["first"] == "z1").all()
    assert actual["splits"].all()


def test_homogeneity_holds_its_level_where_the_naive_test_does_not():
    case = subgroups.HOMOGENEITY["focus, two leaves forced"]
    actual = subgroups.simulate_homogeneity_tests(*case, 200, 30, 19)
    assert (actual.pvalue <= 0.05).mean() <= 0.14
    assert (actual.pvalue_naive <= 0.05).mean() > 0.3
