"""A plain implementation of the default search, for complete regressors."""

from dataclasses import dataclass, field
from itertools import chain, combinations

import numpy as np
from scipy import stats
from scipy.special import expit, logit

from tests.methods.lotus.reference_grower import UnsupportedModelError
from tests.methods.lotus.reference_score_tests import (
    ALL_COEFFICIENTS,
    INTERCEPT,
    ONE_SLOPE,
    RowScores,
    apply_sidak_adjustment,
    count_effective_tests,
    list_cuts,
    select_grid_cuts,
)

GRID_SPACING = 0.3


def fit_logistic_model(design, y, weights):
    """Return the maximum likelihood estimates, by Newton's method."""
    params = np.zeros(design.shape[1])
    for _ in range(12):
        p = expit(design @ params)
        information = design.T @ ((weights * p * (1 - p))[:, None] * design)
        step = np.linalg.lstsq(information, design.T @ (weights * (y - p)))[0]
        params += step
    if np.abs(step).max() > 1e-8:
        raise UnsupportedModelError("The node is separated.")
    return params


@dataclass
class VariableTest:
    """A variable's p-value, the alternative for its cut, and its median split."""

    pvalue: float
    alternative: str
    slope: int
    median_cut: np.ndarray


class Node:
    """The model, tests and best cuts of the rows in `data`.

    `data` has the columns y and weight, and level codes for the `nominal` variables.
    """

    def __init__(self, data, regressors, nominal, min_leaf):
        self.data, self.nominal, self.min_leaf = data, nominal, min_leaf
        y, self.weights = data.y.to_numpy(), data.weight.to_numpy()
        self.total = self.weights.sum()
        self.count_range = min_leaf, self.total - min_leaf
        design = np.column_stack([np.ones(len(data)), data[regressors]])
        params = fit_logistic_model(design, y, self.weights)
        self.scores = RowScores.from_fit(design, y, self.weights, params)

        log_odds, p = design @ params, expit(design @ params)
        information = design.T @ ((self.weights * p * (1 - p))[:, None] * design)
        leverages = np.sum(design @ np.linalg.inv(information) * design, axis=1)
        left_out = log_odds - (y - p) * leverages / (1 - leverages * p * (1 - p))
        self.deviance, left_out_deviance = (
            2 * self.weights @ np.logaddexp(0, (1 - 2 * y) * eta)
            for eta in (log_odds, left_out)
        )
        self.cost = self.deviance + 1.5 * (left_out_deviance - self.deviance)

    def compute_variable_test(self, name):
        """Return the variable's `VariableTest`, or None if it cannot split."""
        values, weights = self.data[name].to_numpy(), self.weights
        size, missing_weight = self.scores.design.shape[1], weights @ np.isnan(values)
        alternatives = [INTERCEPT, ONE_SLOPE, ALL_COEFFICIENTS][: min(size, 3)]
        _, levels = np.unique(values, return_inverse=True)
        if name in self.nominal and levels.max() > 1:
            level_weights = np.bincount(levels, weights)
            if self.total - level_weights.max() < self.min_leaf:
                return None
            partitions = [np.where(level_weights[levels] < 5, -1, levels)]
            group_count = len(np.unique(partitions[0]))
            minority_count = min(np.bincount(self.data.y, weights))
            if size * group_count > min(minority_count, self.total / 5):
                alternatives = alternatives[: 1 + (2 * group_count <= minority_count)]
            cuts, distance_sets = list_cuts(1.0 * levels, False), []
        else:
            cuts, missing_left_cuts = (
                select_grid_cuts(
                    list_cuts(values, side), weights, self.count_range, GRID_SPACING
                )
                for side in (False, True)
            )
            partitions = cuts + missing_left_cuts
            distance_sets = [self.scores.compute_cut_distances(cuts)]
            if missing_weight:
                distance_sets.append([4 * missing_weight / self.total] * 2)
        if not partitions:
            return None
        outcomes, criteria = [], {}
        for alternative in alternatives:
            tests = [
                self.scores.compute_group_tests(groups, alternative)
                for groups in partitions
            ]
            best = max(chain(*tests), key=lambda test: test.strength)
            test_count = max(map(len, tests))
            criteria[alternative] = best[0] - 2 * (best[1] + np.log(test_count))
            for distances in distance_sets:
                test_count *= count_effective_tests(best, *distances)
            pvalue = apply_sidak_adjustment(stats.chi2.sf(*best[:2]), test_count)
            outcomes.append((pvalue, alternative, best.slope))
        pvalue, alternative, slope = min(outcomes)
        if distance_sets:
            alternative = max(criteria, key=criteria.get)
        pvalue = apply_sidak_adjustment(pvalue, 1 + 0.6 * (len(outcomes) - 1))
        median_cut = min(
            cuts, key=lambda cut: abs(weights @ cut - self.total / 2), default=None
        )
        return VariableTest(pvalue, alternative, slope, median_cut)

    def center_cut(self, cut):
        return cut - self.weights @ cut / self.total

    def find_best_pair(self, tests):
        """Return the least adjusted p-value of a pair, and the pair's two names."""
        names = [name for name, test in tests.items() if test.median_cut is not None]
        pvalues = {}
        for pair in combinations(names, 2):
            first, second = (self.center_cut(tests[name].median_cut) for name in pair)
            statistic, _ = self.scores.compute_quadratic_form([first * second])
            pvalues[pair] = stats.chi2.sf(statistic, 1)
        if not pvalues:
            return np.inf, None, None
        pair = min(pvalues, key=pvalues.get)
        ranked = sorted(pair, key=lambda name: tests[name].pvalue)
        return pvalues[pair] * len(pvalues) / 0.1, *ranked

    def rank_levels(self, values, scores, alternative, slope):
        """Return the rank of each row's level along the first principal component."""
        columns = {INTERCEPT: [0], ONE_SLOPE: [0, slope]}.get(alternative, slice(None))
        design, (_, levels) = scores.design, np.unique(values, return_inverse=True)
        dummies = levels[:, None] == np.arange(levels.max() + 1)
        factor = np.linalg.cholesky(scores.compute_information(design[:, columns]))
        level_scores = np.linalg.solve(
            factor, (design[:, columns].T * scores.residuals) @ dummies
        )
        row_information = scores.variances * design[:, 0] ** 2
        information = row_information @ dummies + 4 * row_information.sum() / self.total
        _, vectors = np.linalg.eigh(level_scores / information @ level_scores.T)
        estimates = vectors[:, -1] @ level_scores / information
        return 1.0 * estimates.argsort().argsort()[levels]

    def find_best_cut(self, name, test, partner_test):
        """Return a mask of the left rows, or None if no cut satisfies `min_leaf`."""
        values, weights = self.data[name].to_numpy(), self.weights
        scores, alternative = self.scores, test.alternative
        if partner_test:
            design = self.center_cut(partner_test.median_cut)[:, None]
            scores = RowScores(design, scores.residuals, scores.variances)
            alternative = ALL_COEFFICIENTS
        if name in self.nominal:
            values = self.rank_levels(values, scores, alternative, test.slope)
        cut_lists = [list_cuts(values, side) for side in (False, True)]
        strengths, best, (low, high) = {}, None, self.count_range
        # Five refinements resolve single rows, up to a total weight of about 10,000.
        for spacing in GRID_SPACING / 4.0 ** np.arange(1, 6):
            tested_count, feasible_count = 0, 0
            for cuts in cut_lists:
                feasible_count += sum(low <= weights @ cut <= high for cut in cuts)
                for cut in select_grid_cuts(cuts, weights, (low, high), spacing):
                    tests = scores.compute_group_tests(cut, alternative)
                    strengths[cut.tobytes()] = max(test.strength for test in tests)
                    tested_count += 1
            if not strengths:
                return None
            best = np.frombuffer(max(strengths, key=strengths.get), bool)
            if tested_count == feasible_count:
                break
            center = logit(weights @ best / self.total)
            window = self.total * expit(center + 4 * spacing * np.array([-1, 1]))
            low, high = np.clip(window, *self.count_range)
        return best


@dataclass
class Branch:
    """A node's rows and p-values; and its split, if that is kept."""

    rows: frozenset
    cost: float
    pvalues: dict = field(default_factory=dict)
    variable: str | None = None
    adjusted_pvalue: float = np.nan
    children: tuple = ()

    def iterate_nodes(self):
        yield self
        for child in self.children:
            yield from child.iterate_nodes()


@dataclass
class ReferenceDefaultGrower:
    """Grows the tree that the tests select, by recursion."""

    regressors: list
    variables: list
    nominal: set
    min_leaf: int
    alpha: float = 0.05
    min_gain: float = 0.001

    def grow_tree(self, data):
        root = self.make_node(data)
        return self.grow_branch(root, None, self.min_gain * root.deviance)

    def make_node(self, data):
        return Node(data, self.regressors, self.nominal, self.min_leaf)

    def grow_branch(self, node, parent_evidence, min_gain):
        """Return the kept splits; `parent_evidence` is None at the root."""
        leaf = Branch(frozenset(node.data.index), node.cost)
        if node.total < 2 * self.min_leaf:
            return leaf
        tests = {name: node.compute_variable_test(name) for name in self.variables}
        tests = {name: test for name, test in tests.items() if test}
        leaf.pvalues = {name: test.pvalue for name, test in tests.items()}
        adjusted = {name: len(tests) * test.pvalue for name, test in tests.items()}
        pair_pvalue, first, second = node.find_best_pair(tests)
        partner_tests = {}
        if pair_pvalue < min([1, *adjusted.values()]):
            adjusted[first], partner_tests[first] = pair_pvalue, tests[second]

        level = 0.4 * np.sqrt(min(200 / node.total, 1)) if parent_evidence else 0.85
        level *= self.alpha * (0.1 if parent_evidence == "weak" else 1)
        may_look_ahead = parent_evidence in (None, "strong")
        for name in sorted(adjusted, key=adjusted.get):
            evidence = "strong" if adjusted[name] < level else "weak"
            if evidence == "weak" and not (may_look_ahead and adjusted[name] < 0.3):
                return leaf
            cut = node.find_best_cut(name, tests[name], partner_tests.get(name))
            if cut is not None:
                break
        else:
            return leaf

        sides = [self.make_node(node.data[mask]) for mask in (cut, ~cut)]
        gain = node.deviance - sum(side.deviance for side in sides)
        if evidence == "strong" and gain < min_gain:
            if not (may_look_ahead and name in partner_tests):
                return leaf
            evidence = "first of pair"
        children = tuple(self.grow_branch(side, evidence, min_gain) for side in sides)
        cost = sum(child.cost for child in children)
        is_supported = evidence == "strong" or any(c.children for c in children)
        if not is_supported or (cost >= node.cost and adjusted[name] >= 1e-6):
            return leaf
        cost = min(cost, node.cost)
        return Branch(leaf.rows, cost, leaf.pvalues, name, adjusted[name], children)
