"""The focus test and gain, against statsmodels' fits of the same hypotheses."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from lotustree import LotusError, LotusWarning, load, lotus
from tests.simulations.focus_studies import (
    NULL_STUDIES,
    THREE_ARMS,
    Study,
    fit_study,
    simulate_root_tests,
    simulate_study,
)

SUBGROUP = Study(lambda data: 2.5 * (data.arm == 2) * (data.z1 > 0), THREE_ARMS, "arm")
DUMMIES = ["C(arm)[T.1]", "C(arm)[T.2]"]


def fit_logit(formula, data):
    return smf.logit(formula, data).fit(disp=0)


def compute_rao_pvalue(null_formula, added_terms, data):
    null = fit_logit(null_formula, data)
    x = smf.logit(f"{null_formula} + {added_terms}", data).exog
    mean = null.predict()
    root = np.sqrt(mean * (1 - mean))
    weighted, residuals = x * root[:, None], (data.y - mean) / root
    slopes, _, rank, _ = np.linalg.lstsq(weighted, residuals, rcond=1e-9)
    return stats.chi2.sf(np.sum((weighted @ slopes) ** 2), rank - len(null.params))


@pytest.mark.parametrize(
    ("focus", "common", "specific"),
    [
        ("arm", "C(arm)", "x1 + x2"),
        (["x2", "C(arm)"], "C(arm) + x2", "x1"),
        ("C(arm)[T.1]", "I(1 * (arm == 1))", "I(1 * (arm == 2)) + x1 + x2"),
    ],
)
@pytest.mark.parametrize("variable", ["flag", "g"])
def test_is_raos_test_with_other_slopes_free(focus, common, specific, variable):
    study = Study(
        lambda data: 0.3 * data.arm + data.x1 * (data.flag == "u"), THREE_ARMS, focus
    )
    data = simulate_study(study, 6000, 0)
    null = f"y ~ {variable} * ({specific}) + {common}"
    expected = compute_rao_pvalue(null, f"{variable}:({common})", data)
    tests = fit_study(study, data, max_depth=0).split_tests
    # The reported statistic mixes the squared residuals into the variance.
    assert np.log(tests.pvalue[1, variable]) == pytest.approx(
        np.log(expected), rel=0.05, abs=0.03
    )


@pytest.mark.parametrize("preset", ["inference", "paper"])
def test_gain_is_the_likelihood_ratio_of_all_focus_columns(preset):
    data = simulate_study(SUBGROUP, 2000, 1)
    results = fit_study(SUBGROUP, data, preset=preset, cv=None, max_depth=1)
    chosen = results.split_candidates(1).query("chosen").iloc[0]
    data["left"] = data.z1 <= chosen.cut
    common = fit_logit("y ~ left * (x1 + x2) + C(arm)", data)
    separate = fit_logit("y ~ left * (x1 + x2 + C(arm))", data)
    assert chosen.variable == "z1"
    assert chosen.gain == pytest.approx(2 * (separate.llf - common.llf), abs=1e-3)


@pytest.mark.parametrize("preset", ["inference", "paper", "accurate"])
@pytest.mark.parametrize("node_model", ["multiple", "simple", "stepwise"])
def test_three_arms_under_every_preset_and_node_model(preset, node_model, tmp_path):
    data = simulate_study(SUBGROUP, 2000, 2)
    results = fit_study(
        SUBGROUP, data, preset=preset, node_model=node_model, max_depth=1
    )
    assert results.nodes.split_variable[1] == "z1"
    assert results.params[3, DUMMIES[1]] - results.params[2, DUMMIES[1]] > 1.5
    assert all((leaf, DUMMIES[0]) in results.params for leaf in results.leaves)
    assert results.test_homogeneity(n_boot=1).df == 2
    text = results.summary().as_text()
    assert "joint effect of C(arm)[T.1]" in " ".join(text.split())
    results.save(tmp_path / "model.json")
    assert load(tmp_path / "model.json").summary().as_text() == text


@pytest.mark.parametrize("node_model", ["simple", "stepwise"])
def test_one_dummy_keeps_the_other_dummies_in_the_model(node_model):
    study = Study(lambda data: 2 * data.x1, THREE_ARMS, DUMMIES[0])
    data = simulate_study(study, 1000, 3)
    results = fit_study(study, data, node_model=node_model, max_depth=0)
    assert {*DUMMIES, "x1"} <= {*results.params[1].index}
    assert results.split_tests.df[1, "flag"] == 1


@pytest.mark.parametrize(
    ("formula", "focus", "variable"),
    [
        ("y ~ C(arm) + x1 | arm + z2", "arm", "arm"),
        ("y ~ b(arm) + f(x1) + s(z2)", "arm[T.2]", "arm"),
        ("y ~ cr(x1, df=4) + x2 | x1 + z2", "cr(x1, df=4)", "x1"),
    ],
)
@pytest.mark.parametrize("preset", ["inference", "accurate"])
def test_variable_of_the_focus_does_not_split(formula, focus, variable, preset):
    study = Study(lambda data: (data.z2 > 0) * (2 * data.x1 + 1.5 * data.arm - 1.5))
    data = simulate_study(study, 2000, 4)
    results = lotus(formula, data).fit(focus=focus, preset=preset, max_depth=1)
    assert np.isnan(results.split_tests.pvalue[1, variable])
    assert results.nodes.split_variable[1] == "z2"


@pytest.mark.parametrize("absent_arm", [0, 2])
def test_child_without_an_arm_is_unsuitable(absent_arm):
    study = Study(lambda data: 2 * (data.arm == 1) * (data.flag == "u"))
    data = simulate_study(study, 2000, 5).query("flag == 'v' or arm != @absent_arm")
    model = lotus("y ~ C(arm) + flag | flag", data)
    results = model.fit(focus="arm", cv=None)
    assert results.n_leaves == 1


def test_missing_values_can_be_the_subgroup():
    study = Study(lambda data: data.z1 + 2 * data.trt * (data.z2 > 0.5))
    data = simulate_study(study, 3000, 6)
    data["z1"] = data.z1.mask(data.z2 > 0.5)
    results = lotus("y ~ trt + x1 + x2 | z1", data).fit(focus="trt")
    table = pd.crosstab(results.predict(which="node"), data.z1.isna())
    assert table.max(axis=1).sum() > 0.97 * len(data)


def test_min_gain_admits_a_modest_subgroup_in_a_large_trial():
    cells = pd.MultiIndex.from_product([[0, 1]] * 3, names=["z", "trt", "y"])
    data = cells.to_frame(index=False)
    # The log odds ratio is 0.2 in one half, and its chi-square is about 250.
    data["count"] = [50_000] * 6 + [45_000, 55_000]
    results = lotus("y ~ trt | z", data, freq_weights="count").fit(focus="trt")
    assert results.params[3, "trt"] == pytest.approx(np.log(55 / 45))


def test_warns_of_a_confounder_of_any_arm():
    data = simulate_study(Study(lambda data: 1.5 * (data.flag == "u")), 2000, 7)
    data = data.query("flag == 'u' or arm != 2 or z3 > 1")
    with pytest.warns(LotusWarning, match=r"T\.1\].*T\.2\] is not adjusted for flag"):
        lotus("y ~ C(arm) | flag + z1", data).fit(focus="arm")


@pytest.mark.parametrize(
    ("focus", "error", "message"),
    [
        ([], LotusError, "focus is empty"),
        (["trt", 3], TypeError, "list of names"),
        (["trt", "z1"], LotusError, r"f\(z1\)"),
        (["trt", "dose"], LotusError, "dose"),
    ],
)
def test_invalid_focus_raises(focus, error, message):
    with pytest.raises(error, match=message):
        lotus("y ~ trt | z1", simulate_study(SUBGROUP, 100, 0)).fit(focus=focus)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.permutations([0, 1, 2]), st.integers(0, 1000))
def test_reference_arm_does_not_change_the_statistics(labels, seed):
    data = simulate_study(NULL_STUDIES["three arms, prognostic step"], 1500, seed)
    first, second = (
        fit_study(SUBGROUP, frame, max_depth=0).split_tests.statistic
        for frame in (data, data.assign(arm=np.take(labels, data.arm)))
    )
    np.testing.assert_allclose(first, second, rtol=0.02)


@pytest.mark.parametrize(
    "name", ["confounder's slope differs", "another arm's interaction"]
)
def test_other_interactions_are_not_rejected(name):
    pvalues = simulate_root_tests(NULL_STUDIES[name], 2000, range(30))
    assert (pvalues.z1 <= 0.05).mean() <= 0.17
