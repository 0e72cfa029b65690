"""Identify the terms that separate the outcomes of a logistic model."""

import numpy as np
from scipy.optimize import linprog

from lotustree.glm.covariance import divide_or_zero
from lotustree.glm.profiled_information import RowGroups

# The number of design matrix elements up to which the linear program is solved.
_MAX_PROGRAM_SIZE = 10**5


def find_separating_terms(x: np.ndarray, y: np.ndarray, groups: RowGroups) -> list[int]:
    """Return the terms that separate `y` alone, or else a few that do so together.

    `x` is ``[term, row]``, and each group has its own intercept and both outcomes. The
    result is empty if `y` is not separated, or if no single term separates it and `x`
    is too large to search.
    """
    is_separating = np.zeros(len(x), bool)
    starts = groups.edges[:-1]
    for is_higher in (y > 0, y == 0):
        floors = np.minimum.reduceat(np.where(is_higher, x, np.inf), starts, axis=1)
        ceilings = np.maximum.reduceat(np.where(is_higher, -np.inf, x), starts, axis=1)
        is_separating |= (floors >= ceilings).all(axis=1)
    is_varying = np.maximum.reduceat(x, starts, 1) > np.minimum.reduceat(x, starts, 1)
    is_separating &= is_varying.any(axis=1)
    if is_separating.any() or (len(x) + len(starts)) * len(y) > _MAX_PROGRAM_SIZE:
        return np.flatnonzero(is_separating).tolist()
    return _find_sparse_direction(x, y, groups)


def _find_sparse_direction(
    x: np.ndarray, y: np.ndarray, groups: RowGroups
) -> list[int]:
    """Return the support of the separating direction of least L1 norm.

    A direction separates if every row's margin ``(2 y - 1) x'b`` is at least 0 and
    their mean is positive (Albert and Anderson, 1984).
    """
    group_count = len(groups.edges) - 1
    x = x - x.mean(axis=1, keepdims=True)
    x = divide_or_zero(x, np.abs(x).max(axis=1, keepdims=True))
    design = np.vstack([x, groups.expand_to_rows(np.eye(group_count))])
    margins = (np.vstack([design, -design]) * (2 * y - 1)).T
    solution = linprog(
        np.tile(np.append(np.ones(len(x)), np.zeros(group_count)), 2),
        A_ub=-np.vstack([margins, margins.mean(axis=0)]),
        b_ub=np.append(np.zeros(len(y)), -1.0),
    )
    if not solution.success:
        return []
    magnitudes = solution.x.reshape(2, -1).sum(axis=0)[: len(x)]
    return np.flatnonzero(magnitudes > 1e-7 * magnitudes.max(initial=0)).tolist()
