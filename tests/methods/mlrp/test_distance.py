"""The likelihood's derivatives, and the normalisation of the points."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial.distance import pdist
from statsmodels.tools.numdiff import approx_fprime, approx_hess

from lotustree.methods.mlrp.search import distance
from lotustree.methods.mlrp.search.class_points import normalize_parameters
from lotustree.methods.mlrp.search.distance import Cells, DistanceParameters
from lotustree.methods.mlrp.search.growth_path import FitParameters
from tests.methods.mlrp.samples import compute_distance_probabilities

SHAPES = [(3, 1), (3, 2), (4, 2), (5, 3), (6, 2), (8, 2)]


def draw_parameters(rng, class_count, dimensions, leaf_count=2, covariate_count=2):
    sizes = leaf_count, covariate_count, class_count
    return DistanceParameters(
        *(rng.normal(0, 0.6, (size, dimensions)) for size in sizes)
    )


def compute_probabilities(parameters, x, leaf):
    return compute_distance_probabilities(
        parameters.points[leaf] + x.T @ parameters.slopes, parameters.classes
    )


def unflatten_parameters(values, template):
    parts = np.split(values, np.cumsum([part.size for part in template])[:-1])
    return DistanceParameters(
        *(part.reshape(-1, template.classes.shape[1]) for part in parts)
    )


def test_derivatives_match_finite_differences(monkeypatch):
    monkeypatch.setattr(distance, "_BLOCK_SIZE", 1)  # so that blocks cut through leaves
    rng = np.random.default_rng(0)
    parameters, leaf = draw_parameters(rng, 4, 2), np.repeat([0, 1], [350, 250])
    y, x = rng.poisson(1.0, (4, 600)) * 1.0, rng.normal(size=(2, 600))
    cells = Cells(y, x, np.bincount(leaf))

    def compute_llf(values):
        return (
            y.T
            * np.log(
                compute_probabilities(unflatten_parameters(values, parameters), x, leaf)
            )
        ).sum()

    flat_parameters = np.vstack(parameters).ravel()
    actual = distance.compute_derivatives(parameters, cells, observed=True)
    information = -approx_hess(flat_parameters, compute_llf)
    assert distance.compute_leaf_deviances(parameters, cells).sum() == pytest.approx(
        -2 * compute_llf(flat_parameters)
    )
    gradient = np.append(actual.point_gradient, actual.gradient)
    assert_allclose(
        gradient, approx_fprime(flat_parameters, compute_llf, centered=True), atol=1e-3
    )
    assert_allclose(actual.point_information[1], information[2:4, 2:4], atol=0.02)
    assert_allclose(
        actual.cross_information.reshape(4, -1), information[:4, 4:], atol=0.02
    )
    assert_allclose(actual.shared_information, information[4:, 4:], atol=0.02)


@pytest.mark.parametrize(("class_count", "dimensions"), SHAPES)
def test_parameter_count_equals_jacobian_rank(class_count, dimensions):
    rng = np.random.default_rng(0)
    parameters = draw_parameters(rng, class_count, dimensions, leaf_count=4)
    x, leaf = rng.normal(size=(2, 40)), np.arange(40) % 4
    jacobian = approx_fprime(
        np.vstack(parameters).ravel(),
        lambda values: compute_probabilities(
            unflatten_parameters(values, parameters), x, leaf
        ).ravel(),
        centered=True,
    )
    options = FitParameters(class_count, dimensions, 5, 30, None, 1.0)
    assert options.count_parameters(4, 2) == np.linalg.matrix_rank(jacobian, 1e-7)


@given(st.sampled_from(SHAPES), st.integers(0, 10**6))
def test_normalization_preserves_probabilities_and_removes_isometries(shape, seed):
    rng = np.random.default_rng(seed)
    parameters, x, leaf = (
        draw_parameters(rng, *shape),
        rng.normal(size=(2, 6)),
        np.arange(6) % 2,
    )
    normalized = normalize_parameters(parameters)
    assert_allclose(
        compute_probabilities(normalized, x, leaf),
        compute_probabilities(parameters, x, leaf),
        1e-6,
    )
    rotation = np.linalg.qr(rng.normal(size=(shape[1], shape[1])))[0]
    moved = DistanceParameters(
        parameters.points @ rotation + 3,
        parameters.slopes @ rotation,
        parameters.classes @ rotation + 3,
    )
    assert_allclose(
        np.vstack(normalize_parameters(moved)), np.vstack(normalized), 1e-5, 1e-6
    )


def test_normalization_removes_unidentified_scaling():
    # A rectangle's corners lie on a circle however its sides are scaled.
    corners = np.array([[-1.0, -1], [1, -1], [1, 1], [-1, 1]])
    points, no_slopes = np.array([[0.3, 0.1], [-0.5, 0.8]]), np.zeros((0, 2))
    one, other = (
        DistanceParameters(points / scale, no_slopes, corners * scale)
        for scale in ([1, 1], [3, 0.5])
    )
    assert_allclose(
        *(compute_distance_probabilities(x.points, x.classes) for x in (one, other))
    )
    assert_allclose(
        *(pdist(np.vstack(normalize_parameters(x))) for x in (one, other)), atol=1e-8
    )
