"""Standard errors adjusted for model selection."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.linalg import block_diag

from lotustree import load, lotus
from lotustree.inference import calibration
from lotustree.inference.adjustment import SelectionAdjustment
from lotustree.methods.lotus.inference.leaves import compute_leaf_variances, fit_leaves
from lotustree.tree.aggregation import aggregate_rows
from lotustree.tree.parallel import ParallelConfig
from lotustree.tree.resampling import draw_bootstrap_counts, make_generator
from lotustree.tree.structure import Tree
from tests.inference.peers import (
    encode_dummies,
    fit_reference_glm,
    fit_simulated,
    make_interactions,
)
from tests.simulations.processes import ALL_PROCESSES, FORMULA, VARIANTS

STUMP = {"preset": "paper", "cv": None, "max_depth": 1, "n_boot": 5}


def get_wald_errors(results):
    return np.concatenate([results.glm(leaf).bse for leaf in results.leaves])


def test_bootstrap_runs_only_when_standard_errors_are_requested(monkeypatch):
    monkeypatch.setattr(calibration, "run_replicates", None)
    data, results = fit_simulated("steps", 800, selection="bootstrap")
    assert len(results.predict(data)) == 800
    assert len(results.params) == 3 * results.nodes.is_leaf.sum()
    with pytest.raises(TypeError):
        results.conf_int()


@pytest.mark.parametrize("selection", ["ignore", "honest"])
def test_other_selection_options_give_wald_errors(selection):
    _, results = fit_simulated("steps", 800, selection=selection, **STUMP)
    np.testing.assert_allclose(results.bse, get_wald_errors(results), rtol=1e-6)


@pytest.mark.parametrize("node_model", ["multiple", "simple", "stepwise"])
def test_one_leaf_is_resampled_only_if_regressors_were_selected(node_model):
    _, results = fit_simulated(
        "no split", 300, preset="paper", max_depth=0, node_model=node_model, n_boot=7
    )
    is_reported = re.search(r"\b7\s+bootstrap", results.summary().as_text()) is not None
    assert is_reported == (node_model != "multiple")


def test_the_default_does_not_resample(monkeypatch):
    monkeypatch.setattr(calibration, "run_replicates", None)
    _, results = fit_simulated("steps", 800)
    assert (results.bse > get_wald_errors(results)).all()
    assert "conditional likelihood" in " ".join(results.summary().as_text().split())


def assert_rank_one_increase(results, shifts, atol):
    """Assert cov_params() = Wald covariance + w d d', and return w."""
    wald = block_diag(*(results.glm(leaf).cov_params() for leaf in results.leaves))
    increase = results.cov_params().to_numpy() - wald
    proportion = np.trace(increase) / (shifts @ shifts)
    np.testing.assert_allclose(
        increase, proportion * np.outer(shifts, shifts), atol=atol
    )
    return proportion


def test_a_split_on_noise_adds_a_proportion_of_its_squared_shift():
    data, results = fit_simulated("no split", 600, **STUMP | {"n_boot": None})
    root = fit_reference_glm(data.y, np.ones(600), data[["x1", "x2"]]).params
    shifts = results.params.to_numpy() - np.tile(root, 2)
    # A contrast that is due entirely to the split then has |z| < 1.96.
    assert 1 / 1.96**2 < assert_rank_one_increase(results, shifts, 1e-6) < 0.55


def test_with_a_focus_the_shift_is_from_the_common_slope_model():
    data, results = fit_simulated("focus, one effect", 600, **STUMP | {"n_boot": None})
    leaves = encode_dummies(results.predict(which="node"))
    slopes = make_interactions(leaves, data[["x1", "x2"]])
    common = fit_reference_glm(data.y, data.trt, leaves, slopes)
    labels = [(leaf, "Intercept") for leaf in results.leaves]
    labels += [(leaf, term) for leaf in results.leaves for term in ("x1", "x2")]
    expected = dict(zip(labels, common.params[1:], strict=True))
    expected |= {(leaf, "trt"): common.params[0] for leaf in results.leaves}
    shifts = results.params.to_numpy() - [
        expected[label] for label in results.params.index
    ]
    assert assert_rank_one_increase(results, shifts, 2e-4) > 1 / 1.96**2


def test_a_strong_split_adds_negligible_variance():
    _, results = fit_simulated("steps", 5000, max_depth=1)
    np.testing.assert_allclose(results.bse, get_wald_errors(results), rtol=0.02)


@pytest.mark.parametrize("name", VARIANTS)
def test_all_intervals_use_the_adjusted_errors(name, tmp_path):
    data, results = fit_simulated(name, 500, **STUMP | {"max_depth": 2})
    assert (results.bse >= get_wald_errors(results) * (1 - 1e-6)).all()
    limits = results.conf_int(0.1)
    np.testing.assert_allclose(
        limits[1] - results.params,
        stats.t.isf(0.05, results._model.coefficient_estimates.df) * results.bse,
    )
    ratios = results.odds_ratios(alpha=0.1)
    np.testing.assert_allclose(np.log(ratios.upper), limits[1][ratios.index])
    # Where every regressor is 0, the log-odds are the leaf's intercept.
    zeros = data.assign(x1=0.0, x2=0.0, z2=0.0, trt=0)
    actual = results.get_prediction(zeros)
    np.testing.assert_allclose(
        actual.linear_se, results.bse[:, "Intercept"][actual.node]
    )
    results.save(tmp_path / "model.json")
    pd.testing.assert_series_equal(load(tmp_path / "model.json").bse, results.bse)


def test_invariant_to_regressor_units():
    data, results = fit_simulated("slope flip", 600, n_boot=10)
    moved = data.assign(x1=data.x1 * 1e-9, x2=data.x2 + 1e6)
    other = fit_simulated("slope flip", 0, data=moved, n_boot=10)[1]
    for term in "x1", "x2":
        np.testing.assert_allclose(
            other.tvalues[:, term], results.tvalues[:, term], 1e-4
        )


@dataclass
class NormalErrorProcedure:
    """A procedure and regrower whose studentized errors are N(0, 2).

    Half of that variance is common to the 12 coefficients of a replicate.
    """

    seed: int
    selects_regressors = True
    sample = aggregate_rows(np.arange(50.0)[None], np.arange(50.0) % 2, (), ())

    def limit_depth(self, max_depth):
        return self

    def make_regrower(self, sample):
        return self

    def compute_errors(self, counts, leaf_count):
        generator = np.random.default_rng(counts.astype(int))
        return generator.normal(size=12) + generator.normal(), np.ones(12)


def calibrate_normal_errors(seed, n_boot=None, added_variance=0.0):
    procedure = NormalErrorProcedure(seed)
    return calibration.calibrate_adjustment(
        procedure.sample,
        procedure,
        tree=Tree.from_branchings({}),
        adjustment=SelectionAdjustment(added={0: added_variance * np.eye(12)}),
        variance_ratios=np.full(12, 1 + added_variance),
        n_boot=n_boot,
        workers=ParallelConfig(n_jobs=1, progress=False),
    )


@pytest.mark.parametrize("added_variance", [0.0, 0.5])
def test_calibration_recovers_a_known_variance(added_variance):
    adjustment = calibrate_normal_errors(0, added_variance=added_variance)
    assert adjustment.replicates > 20
    variances = adjustment.adjust_for_selection(np.eye(12), leaf=0).diagonal()
    np.testing.assert_allclose(np.sqrt(variances), np.sqrt(2), rtol=0.06)


def test_monte_carlo_error_equals_standard_deviation_over_seeds():
    adjustments = [calibrate_normal_errors(seed, n_boot=40) for seed in range(150)]
    factors = np.array([adjustment.factor for adjustment in adjustments])
    errors = factors * [adjustment.error for adjustment in adjustments]
    assert factors.mean() == pytest.approx(np.sqrt(2), rel=0.02)
    assert errors.mean() == pytest.approx(factors.std(), rel=0.2)


@pytest.mark.parametrize("name", ["offset", "missing values", "HC0", "clusters"])
def test_bootstrap_variances_equal_statsmodels_on_resampled_rows(name):
    data, results = fit_simulated(name, 600, **STUMP)
    training, cov_type = results._model.training, results._model.parameters.cov_type
    sample, settings = training.sample, training.config
    counts = draw_bootstrap_counts(sample, make_generator(0, 0))
    leaves = fit_leaves(
        results._model.searched_tree, sample.with_counts(counts), settings
    )
    actual = compute_leaf_variances(leaves, settings, cov_type, counts / sample.counts)
    rows = data.iloc[np.repeat(sample.rows, counts.astype(int))].dropna(subset="x2")
    # A cluster that is drawn twice counts as two.
    rows = rows.assign(site=rows.site * 100 + rows.groupby(level=0).cumcount())
    rows = rows[results.predict(rows, which="node").to_numpy() == 2]
    peer = fit_reference_glm(
        rows.y,
        np.ones(len(rows)),
        rows[["x1", "x2"]],
        offset=rows.exposure if name == "offset" else None,
        cov_type=cov_type,
        cov_kwds={"groups": rows.site} if cov_type == "cluster" else None,
    )
    np.testing.assert_allclose(actual[0, 1:], peer.bse[1:] ** 2, rtol=1e-4)


@pytest.mark.parametrize("node_model", ["multiple", "simple", "stepwise"])
@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0", "cluster"])
def test_resamples_with_no_events_or_separated_leaves(node_model, cov_type):
    data = (
        ALL_PROCESSES["missing values"]
        .draw_sample(200, 0)
        .assign(site=lambda frame: frame.site % 3)
    )
    data["y"] = data.index.isin([3, 70, 121, 160])
    groups = "site" if cov_type == "cluster" else None
    options = {"node_model": node_model, "cov_type": cov_type, "groups": groups}
    results = lotus(FORMULA, data).fit(preset="paper", cv=None, n_boot=40, **options)
    assert np.isfinite(results.bse).all()
    assert 0 < results.test_homogeneity(n_boot=9).pvalue <= 1
