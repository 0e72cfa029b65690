"""The default's split tests from their definitions, on dense matrices."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import stats
from scipy.special import expit, logit

INTERCEPT, ONE_SLOPE, ALL_COEFFICIENTS = "intercept", "one slope", "all coefficients"


class ScoreTest(NamedTuple):
    statistic: float
    df: int
    slope: int = 0

    @property
    def strength(self):
        return np.sqrt(max(self.statistic, 0)) - np.sqrt(self.df)


@dataclass
class RowScores:
    """A design matrix, with each row's weighted residual and its variance."""

    design: np.ndarray
    residuals: np.ndarray
    variances: np.ndarray

    @classmethod
    def from_fit(cls, design, y, weights, params):
        p = expit(design @ params)
        variances = 2 / 3 * p * (1 - p) + 1 / 3 * (y - p) ** 2
        return cls(design, weights * (y - p), weights * variances)

    def compute_information(self, columns):
        return columns.T @ (self.variances[:, None] * columns)

    def compute_quadratic_form(self, blocks):
        """Return U' inverse(I) U and the rank of I, for the columns in `blocks`."""
        columns = np.column_stack(blocks)
        score = columns.T @ self.residuals
        step, _, rank, _ = np.linalg.lstsq(
            self.compute_information(columns), score, rcond=1e-11
        )
        return np.array([score @ step, rank])

    def compute_rao_test(self, null_blocks, added_blocks):
        """Return the statistic and df for adding `added_blocks` to `null_blocks`."""
        larger = self.compute_quadratic_form([*null_blocks, *added_blocks])
        return larger - self.compute_quadratic_form(null_blocks)

    def compute_group_tests(self, groups, alternative):
        """Return the tests of `alternative` between `groups`: one, or one per slope."""
        dummies, x = 1.0 * (groups[:, None] == np.unique(groups)), self.design
        if alternative == ALL_COEFFICIENTS:
            products = [dummies * column[:, None] for column in x.T]
            return [ScoreTest(*self.compute_rao_test([x], products))]
        intercept_test = self.compute_rao_test([x], [dummies])
        if alternative == INTERCEPT:
            return [ScoreTest(*intercept_test)]
        slope_tests = {
            j: self.compute_rao_test([dummies, x[:, j]], [dummies * x[:, [j]]])
            for j in range(1, x.shape[1])
        }
        return [
            ScoreTest(*(intercept_test + test), j)
            for j, test in slope_tests.items()
            if test[1]
        ]

    def compute_cut_distances(self, cuts):
        """Return the distances between successive cuts, for the intercept and a slope.

        A distance is the information between two cuts, over the geometric mean of the
        variances of their efficient scores.
        """
        left = np.array(cuts, float).reshape(len(cuts), len(self.design))
        information = left @ self.variances
        cross = (left * self.variances) @ self.design
        projected = np.linalg.solve(self.compute_information(self.design), cross.T)
        exact = information - np.sum(cross * projected.T, axis=1)
        bridge = information * (1 - information / self.variances.sum())
        return [np.diff(information) / np.sqrt(v[1:] * v[:-1]) for v in (exact, bridge)]


def count_effective_tests(test, intercept_distances, slope_distances):
    """Return 1 + sum(x**2 nu(x) / 2), with Siegmund's overshoot correction nu."""
    distances = (intercept_distances + (test.df - 1) * slope_distances) / test.df
    hazard = stats.chi2.pdf(*test[:2]) / stats.chi2.sf(*test[:2])
    x = 2 * hazard * np.sqrt(test.statistic * distances)
    cdf, pdf = stats.norm.cdf(x / 2), stats.norm.pdf(x / 2)
    nu = 2 / x * (cdf - 0.5) / (x / 2 * cdf + pdf)
    return 1 + np.sum(x**2 * nu / 2)


def apply_sidak_adjustment(pvalue, test_count):
    return -np.expm1(test_count * np.log1p(-pvalue))


def list_cuts(values, missing_left):
    """Return a mask of the left rows for each cut between distinct `values`."""
    is_missing = np.isnan(values)
    cuts = [values <= value for value in np.unique(values[~is_missing])[:-1]]
    if not missing_left:
        return cuts
    return [is_missing, *(cut | is_missing for cut in cuts)] if is_missing.any() else []


def select_grid_cuts(cuts, weights, count_range, spacing):
    """Return the first cut within `count_range` in each cell of the logit grid."""
    cut_by_cell = {}
    for cut in cuts:
        count = weights[cut].sum()
        if count_range[0] <= count <= count_range[1]:
            cell = np.floor(logit(count / weights.sum()) / spacing + 1e-9)
            cut_by_cell.setdefault(cell, cut)
    return list(cut_by_cell.values())
