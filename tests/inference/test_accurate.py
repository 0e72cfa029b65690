"""Inference on the penalized trees of the accurate preset."""

import numpy as np
import pytest

from tests.inference.peers import (
    encode_dummies,
    fit_reference_glm,
    fit_simulated,
    make_interactions,
)

ACCURATE = {"preset": "accurate", "n_boot": 5}


def test_slope_reversal_is_detected_as_lack_of_fit():
    _, results = fit_simulated("slope flip", 600, **ACCURATE)
    assert results.split_tests.loc[(1, "z1"), "pvalue_adj"] < 1e-6
    assert results.importance().idxmax() == "z1"
    assert results.stability(5).variables.loc["z1", "first"] == 1


def test_homogeneous_focus_effect_seldom_splits():
    fits = (
        fit_simulated("focus, one effect", 1000, k, cv=5, **ACCURATE) for k in range(12)
    )
    assert sum(results.n_leaves > 1 for _, results in fits) <= 2


def test_shared_terms_stay_shared_in_the_test_of_homogeneity():
    data, results = fit_simulated("slope flip", 600, cv=None, max_depth=1, **ACCURATE)
    leaves, x = encode_dummies(results.predict(which="node")), data[["x1", "x2"]]
    shared = encode_dummies(data.g)[:, 1:]
    null, alternative = (
        fit_reference_glm(data.y, leaves, shared, s)
        for s in (x, make_interactions(leaves, x))
    )
    expected = null.deviance - alternative.deviance, 2
    assert results.test_homogeneity(n_boot=1)[:2] == pytest.approx(expected)


def test_clustered_inference_is_finite():
    _, results = fit_simulated("clusters", 1000, cv=None, max_depth=1, **ACCURATE)
    assert results.split_tests["pvalue_lack_of_fit"].notna().all()
    assert np.isfinite(results.bse).all()
