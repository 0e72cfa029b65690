"""Named coefficients of the hybrid: the intercept, leaf dummies and covariates."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lotustree.formula.encoder import Encoder
from lotustree.methods.hybrid.search.covariance import BlockCovariance
from lotustree.methods.hybrid.search.subtree_fit import HybridPredictor
from lotustree.methods.hybrid.search.terms import Term, get_term_centers
from lotustree.tree.structure import Tree


@dataclass(frozen=True)
class Coefficients:
    """The intercept, the dummies and then the covariates, in the original units."""

    names: tuple[str, ...]
    params: np.ndarray
    bse: np.ndarray


class TermFormatter:
    """Formats the names of the dummies and terms of one tree's logistic model."""

    def __init__(self, encoder: Encoder, tree: Tree) -> None:
        self._tree = tree
        self._leaf_starts, self._leaf_stops = tree.get_leaf_ranges()
        leaf_order = np.argsort(self._leaf_starts[tree.is_leaf])
        self.leaf_numbers = tree.numbers[tree.is_leaf][leaf_order]
        self._regressor_names = {
            regressor.column: regressor.name for regressor in encoder.regressors
        }
        self._source_names = {
            variable.column: variable.name for variable in encoder.variables
        }
        self._source_names |= {
            column: term for term, column in list_term_columns(encoder)
        }
        self._dummy_prefix = "node"
        while any(
            f"{self._dummy_prefix}[" in name for name in self._regressor_names.values()
        ):
            self._dummy_prefix += "_"

    def format_dummy(self, leaf_index: int) -> str:
        """Return the name of a leaf's dummy; `leaf_index` counts from the left."""
        return f"{self._dummy_prefix}[T.{self.leaf_numbers[leaf_index]}]"

    def format_term(self, term: Term) -> str:
        """Return the name of a covariate."""
        if term.is_missing_indicator:
            return f"{self._source_names[term.column]}[missing]"
        name = self._regressor_names[term.column]
        if term.missing_condition_column is not None:
            source = self._source_names[term.missing_condition_column]
            return f"center({name}):{source}[missing]"
        if term.leaves:
            nodes = ",".join(map(str, self._find_covering_nodes(term.leaves)))
            return f"center({name}):{self._dummy_prefix}[{nodes}]"
        return name

    def _find_covering_nodes(self, leaves: Sequence[int]) -> list[int]:
        """Return the numbers of the fewest nodes whose subtrees make up `leaves`."""
        starts, stops = np.searchsorted(leaves, [self._leaf_starts, self._leaf_stops])
        is_covered = stops - starts == self._leaf_stops - self._leaf_starts
        is_maximal = is_covered & ~is_covered[self._tree.nodes["parent"]]
        return self._tree.numbers[is_maximal].tolist()


def list_term_columns(encoder: Encoder) -> list[tuple[str, int]]:
    """Return the term and the unimputed column of each of the formula's regressors."""
    design_spec = encoder.design_spec
    return [
        (regressor.term, regressor.column + design_spec.raw_offset)
        for regressor in encoder.regressors
        if design_spec.columns[regressor.column]
    ]


def compute_coefficients(
    predictor: HybridPredictor,
    covariance: BlockCovariance,
    leaves: np.ndarray,
    formatter: TermFormatter,
) -> Coefficients:
    """Return the coefficients in treatment coding, with `leaves[0]` as reference."""
    reference, other_leaves, origin = (
        leaves[0],
        leaves[1:],
        -get_term_centers(predictor.terms),
    )
    reference_intercept = predictor.intercepts[reference]
    params = (
        [reference_intercept + predictor.slopes @ origin],
        predictor.intercepts[other_leaves] - reference_intercept,
    )
    variances = (
        covariance.compute_log_odds_variance(origin[:, None], leaves[:1]),
        covariance.compute_contrast_variance(other_leaves, reference),
        covariance.slopes.diagonal(),
    )
    return Coefficients(
        (
            "Intercept",
            *map(formatter.format_dummy, other_leaves),
            *map(formatter.format_term, predictor.terms),
        ),
        np.concatenate([*params, predictor.slopes]),
        np.sqrt(np.concatenate(variances)),
    )
