"""patsy's stateful transforms, with their state written out as arguments.

patsy learns a mean or knots from every row, missing or not, and cannot save
them. Here they come from the distinct complete values and their counts, and
patsy then builds each basis from those numbers alone.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import patsy

from lotustree.formula.limits import MAX_REGRESSORS

MAX_DEGREE = 10


def _convert_to_vector(x: Any) -> np.ndarray:
    return np.asarray(x, float).reshape(len(x))


def _count_distinct_values(x: Any, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    x = np.asarray(x, float)
    is_used = np.isfinite(x).reshape(len(x), -1).all(axis=1) & (counts > 0)
    if not is_used.any():
        raise ValueError("it has no values")
    axis = 0 if x.ndim > 1 else None
    values, codes = np.unique(x[is_used], return_inverse=True, axis=axis)
    return values, np.bincount(codes.ravel(), counts[is_used])


def _check_basis_size(width: float, degree: int = 0) -> None:
    if width > MAX_REGRESSORS:
        raise ValueError(f"it exceeds the limit of {MAX_REGRESSORS:,} regressors")
    if degree > MAX_DEGREE:
        raise ValueError(f"it exceeds the limit of degree {MAX_DEGREE}")


def _evaluate_basis(
    spline: Callable,
    x: Any,
    *,
    knots: list[float],
    lower_bound: float,
    upper_bound: float,
    **options: Any,
) -> np.ndarray:
    _check_basis_size(len(knots), options.get("degree", 0))
    x = _convert_to_vector(x)
    is_missing = ~np.isfinite(x)
    if spline is patsy.bs:
        # A B-spline has no values beyond its bounds, so it is extended as a constant.
        x = np.clip(x, lower_bound, upper_bound)
    # patsy needs a row, and checks the knots against the bounds alone.
    filled = np.append(np.where(is_missing, lower_bound, x), lower_bound)
    basis = spline(
        filled, knots=knots, lower_bound=lower_bound, upper_bound=upper_bound, **options
    )[:-1]
    basis[is_missing] = np.nan
    return basis


def evaluate_tensor_product(*bases: Any, constraints: Any = None) -> np.ndarray:
    """Return the tensor product of some bases."""
    _check_basis_size(
        np.prod([np.shape(basis)[1:] or (1,) for basis in bases], dtype=float)
    )
    return patsy.te(*bases, constraints=constraints)


SPLINES: dict[str, Callable] = {
    "bs": partial(_evaluate_basis, patsy.bs),
    "cr": partial(_evaluate_basis, patsy.cr),
    "cc": partial(_evaluate_basis, patsy.cc),
    "te": evaluate_tensor_product,
}


def compute_center_and_scale(
    counts: np.ndarray, x: Any, center: bool = True, rescale: bool = True, ddof: int = 0
) -> tuple[Any, Any]:
    """Return the weighted mean and standard deviation that `standardize` uses."""
    values, weights = _count_distinct_values(x, counts)
    mean = np.average(values, 0, weights)
    scale = np.sqrt(weights @ (values - mean) ** 2 / (weights.sum() - ddof))
    return mean if center else 0.0, np.where(rescale & (scale > 0), scale, 1.0)


def _learn_bspline_state(
    counts: np.ndarray,
    x: Any,
    df: int | None = None,
    knots: Any = None,
    degree: int = 3,
    include_intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
) -> dict[str, Any]:
    values, weights = _count_distinct_values(_convert_to_vector(x), counts)
    if knots is None:
        min_df = degree + include_intercept
        probabilities = _compute_knot_probabilities(df, min_df)
        # The quantiles of the rows, as if each were repeated.
        cumulative_weights = np.cumsum(weights)
        ranks = probabilities * (cumulative_weights[-1] - 1)
        low, high = (
            values[np.searchsorted(cumulative_weights, f(ranks), "right")]
            for f in (np.floor, np.ceil)
        )
        knots = low + (high - low) * (ranks % 1)
    return {
        "knots": knots,
        "degree": degree,
        "include_intercept": include_intercept,
        "lower_bound": values[0] if lower_bound is None else lower_bound,
        "upper_bound": values[-1] if upper_bound is None else upper_bound,
    }


def _compute_knot_probabilities(df: int | None, min_df: int) -> np.ndarray:
    if df is None or df < min_df:
        raise ValueError(f"it needs knots, or a df of at least {min_df}")
    _check_basis_size(df)
    return np.linspace(0, 1, df - min_df + 2)[1:-1]


def _learn_cubic_state(
    name: str,
    counts: np.ndarray,
    x: Any,
    df: int | None = None,
    knots: Any = None,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    constraints: Any = None,
) -> dict[str, Any]:
    values, weights = _count_distinct_values(_convert_to_vector(x), counts)
    low = values[0] if lower_bound is None else lower_bound
    high = values[-1] if upper_bound is None else upper_bound
    if knots is None:
        constraint_count = 0 if constraints is None else len(np.atleast_2d(constraints))
        probabilities = _compute_knot_probabilities(
            df, 2 - constraint_count - (name == "cc")
        )
        knots = np.quantile(values[(low <= values) & (values <= high)], probabilities)
    state = {"knots": knots, "lower_bound": low, "upper_bound": high}
    if isinstance(constraints, str) and constraints == "center":
        constraints = np.average(SPLINES[name](values, **state), 0, weights)
    return {**state, "constraints": constraints}


def _learn_tensor_state(
    counts: np.ndarray, *bases: Any, constraints: Any = None
) -> dict[str, Any]:
    if isinstance(constraints, str) and constraints == "center":
        values, weights = _count_distinct_values(
            evaluate_tensor_product(*bases), counts
        )
        constraints = np.average(values, 0, weights)
    return {"constraints": constraints}


SPLINE_STATE_LEARNERS: dict[str, Callable[..., dict[str, Any]]] = {
    "bs": _learn_bspline_state,
    "cr": partial(_learn_cubic_state, "cr"),
    "cc": partial(_learn_cubic_state, "cc"),
    "te": _learn_tensor_state,
}
