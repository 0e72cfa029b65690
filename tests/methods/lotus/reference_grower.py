"""A literal reference implementation of LOTUS, using only statsmodels and scipy."""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy import optimize, stats


class UnsupportedModelError(Exception):
    """A quasi-separated model arose, which this grower does not estimate."""


@dataclass
class Model:
    names: tuple
    params: np.ndarray
    deviance: float


def classify_separation(x, y):
    """Return "complete", "quasi" or None, by linear programming."""
    z = x / np.abs(x).max(axis=0) * (2 * y - 1)[:, None]
    n, p = z.shape
    if optimize.linprog(np.zeros(p), -z, -np.ones(n), bounds=(None, None)).success:
        return "complete"
    best = optimize.linprog(-z.sum(axis=0), -z, np.zeros(n), bounds=(-1, 1))
    return "quasi" if best.fun < -1e-7 else None


def fit_logistic_model(rows, names):
    """Fit the complete rows, or return None if they are pure or separated."""
    rows = rows.dropna(subset=list(names))
    y, x, kept = rows.y.to_numpy(float), np.ones((len(rows), 1)), []
    if len(set(y)) < 2:
        return None
    for name in names:
        extended = np.column_stack([x, rows[name]])
        if np.linalg.matrix_rank(extended) > x.shape[1]:
            x, kept = extended, [*kept, name]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        fit = sm.GLM(y, x, sm.families.Binomial()).fit(tol=1e-11)
    if np.abs(x @ fit.params).max() > 12 and (kind := classify_separation(x, y)):
        if kind == "quasi" and len(names) > 1:
            raise UnsupportedModelError
        return None
    return Model(tuple(kept), fit.params, fit.deviance)


@dataclass
class ReferenceGrower:
    """A grower. `roles` maps each variable to n, f, s, o or c."""

    roles: dict
    simple: bool
    min_leaf: int
    max_depth: int

    def fit_node_model(self, rows):
        names = [name for name, role in self.roles.items() if role in "nf"]
        if not self.simple:
            return fit_logistic_model(rows, names)
        null_model, best = fit_logistic_model(rows, []), None
        for name in names if null_model else []:
            simple_model = fit_logistic_model(rows, [name])
            if simple_model and simple_model.names:
                drop = (
                    fit_logistic_model(rows.dropna(subset=[name]), []).deviance
                    - simple_model.deviance
                )
                simple_model.deviance = null_model.deviance - drop
                if best is None or simple_model.deviance < best.deviance - 1e-4:
                    best = simple_model
        return best

    def compute_chi_square(self, rows, name, model):
        """Return the statistic and its degrees of freedom."""
        rows, role = rows.dropna(subset=[name]), self.roles[name]
        x = groups = rows[name]
        if role in "ns" and x.nunique() > 5:
            groups = np.floor(5 * (stats.rankdata(x) - 0.5) / len(x))
        counts = pd.crosstab(np.asarray(groups), rows.y.to_numpy()).to_numpy()
        if min(counts.shape) < 2:
            return np.nan, 0
        statistic = stats.chi2_contingency(counts, correction=False).statistic
        if name not in model.names:
            return statistic, len(counts) - 1
        scores = x.groupby(np.asarray(groups)).transform("mean")
        trend = len(x) * np.corrcoef(scores, rows.y)[0, 1] ** 2
        if len(counts) == 2 and not self.simple:
            raise UnsupportedModelError  # the score test applies; tested elsewhere
        return statistic - trend, len(counts) - 2

    def generate_candidates(self, rows, name):
        """Return functions that say which values go left."""
        x = rows[name]
        if self.roles[name] != "c":
            cuts = np.quantile(x, np.arange(3, 8) / 10, method="inverted_cdf")
            cuts = np.unique(np.minimum(cuts, x[x < x.max()].max()))
            return [lambda values, cut=cut: values <= cut for cut in cuts]
        levels = list(rows.y.groupby(x).mean().sort_values(kind="stable").index)
        spread = [
            rows.y.groupby(x.isin(levels[:k])).transform("mean").var()
            for k in range(1, len(levels))
        ]
        best = 1 + np.argmax(spread >= np.max(spread) * (1 - 1e-9))
        sizes = range(max(best - 2, 1), min(best + 3, len(levels)))
        return [lambda values, size=size: values.isin(levels[:size]) for size in sizes]

    def select_split(self, rows, name):
        """Return which rows go left, or None if no candidate is suitable."""
        observed, best, min_deviance = rows.dropna(subset=[name]), None, np.inf
        for goes_left in self.generate_candidates(observed, name):
            sides = (
                observed[goes_left(observed[name])],
                observed[~goes_left(observed[name])],
            )
            if min(map(len, sides)) >= self.min_leaf:
                models = [self.fit_node_model(side) for side in sides]
                value = sum(m.deviance for m in models) if all(models) else np.inf
                if value < min_deviance - 1e-4:
                    best, min_deviance = goes_left, value
        x = rows[name]
        imputed_value = x.mean() if self.roles[name] in "ns" else x.mode()[0]
        return None if best is None else best(x.fillna(imputed_value))

    def grow_tree(self, rows, node=1):
        """Yield each node's number, rows, model, tests and split variable."""
        model = self.fit_node_model(rows)
        if model is None:
            raise UnsupportedModelError
        names = [name for name, role in self.roles.items() if role != "f"]
        tests = {name: self.compute_chi_square(rows, name, model) for name in names}
        ranked = sorted(
            (name for name in names if tests[name][1]),
            key=lambda name: round(stats.chi2.logsf(*tests[name]), 9),
        )
        for name in ranked if node < 2**self.max_depth else []:
            if (left := self.select_split(rows, name)) is not None:
                yield node, rows, model, tests, name
                yield from self.grow_tree(rows[left], 2 * node)
                yield from self.grow_tree(rows[~left], 2 * node + 1)
                return
        yield node, rows, model, tests, None


def compute_pruning_sequence(costs):
    """Return the leaves of each minimal cost-complexity subtree, by brute force."""

    def get_leaves(node, kept):
        if 2 * node not in kept:
            return [node]
        return get_leaves(2 * node, kept) + get_leaves(2 * node + 1, kept)

    def compute_link(node, kept):
        below = get_leaves(node, kept)
        return (costs[node] - sum(costs[number] for number in below)) / (len(below) - 1)

    kept, sequence = set(costs), []
    while len(kept) > 1:
        weakest = min(
            (number for number in kept if 2 * number in kept),
            key=lambda number: compute_link(number, kept),
        )
        if compute_link(weakest, kept) > 1e-7:
            sequence.append((compute_link(weakest, kept), sorted(get_leaves(1, kept))))
        depth = weakest.bit_length()
        kept -= {
            number
            for number in kept
            if number >= 2 * weakest
            and number >> number.bit_length() - depth == weakest
        }
    return [(np.inf, [1]), *sequence[::-1]]
