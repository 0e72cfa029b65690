"""The terms of the logistic model's design matrix, and their missing values."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from lotustree.tree.aggregation import AggregatedData


@dataclass(frozen=True)
class Term:
    """A centred, mean-imputed regressor, or its missing-value indicator.

    Attributes
    ----------
    column : int
        The index of the encoded column.
    center : float
        The regressor's mean, which replaces missing values.
    is_missing_indicator : bool
        Whether the term is 1 where the column is missing, and 0 elsewhere.
    leaves : tuple of int
        If not empty, the term is 0 outside these leaves, indexed from left to right.
    missing_condition_column : int or None
        If set, the term is 0 where this column is observed.
    scale : float
        The median of the nonzero absolute deviations from the median.
    """

    column: int
    center: float = 0.0
    is_missing_indicator: bool = False
    leaves: tuple[int, ...] = ()
    missing_condition_column: int | None = None
    scale: float = field(default=1.0, compare=False)

    @property
    def is_shared(self) -> bool:
        """Whether the term applies to every row."""
        return not self.leaves and self.missing_condition_column is None


def make_main_effect_terms(
    data: AggregatedData, add_indicators: bool
) -> list[list[Term]]:
    """Return one block of terms for each term of the formula.

    The terms of a block, such as a factor's dummies, enter and leave a model together.
    """
    blocks: dict[str, list[Term]] = {}
    missing_indicators: dict[str, Term] = {}
    for regressor in data.regressors:
        block = blocks.setdefault(regressor.term, [])
        values, counts = data.columns[regressor.column][data.rows], data.counts
        is_observed = ~np.isnan(values)
        if not is_observed.any():
            continue
        if not is_observed.all():
            missing_indicators.setdefault(
                regressor.term, Term(regressor.column, is_missing_indicator=True)
            )
            values, counts = values[is_observed], counts[is_observed]
        deviations = np.abs(values - np.median(values))
        if deviations.any():
            mean = float(np.average(values, weights=counts))
            scale = float(np.median(deviations[deviations > 0]))
            block.append(Term(regressor.column, mean, scale=scale))
    for name in missing_indicators if add_indicators else ():
        blocks[name].append(missing_indicators[name])
    return [block for block in blocks.values() if block]


def build_design_matrix(
    terms: Sequence[Term],
    columns: np.ndarray,
    rows: np.ndarray | slice,
    leaf_indices: np.ndarray,
) -> np.ndarray:
    """Return ``[term, row]``. `leaf_indices` index the leaves from left to right."""
    x = np.empty((len(terms), len(leaf_indices)))
    for values, term in zip(x, terms, strict=True):
        values[:] = columns[term.column][rows]
    is_missing = np.isnan(x)
    x -= np.array([term.center for term in terms])[:, None]
    x[is_missing] = 0.0
    for term_index, term in enumerate(terms):
        if term.is_missing_indicator:
            x[term_index] = is_missing[term_index]
        elif term.leaves:
            x[term_index] *= np.isin(leaf_indices, term.leaves)
        elif term.missing_condition_column is not None:
            x[term_index] *= np.isnan(columns[term.missing_condition_column][rows])
    return x


def get_complete_mask(terms: Sequence[Term], columns: np.ndarray) -> np.ndarray:
    """Return whether each row has a value for all the terms."""
    is_incomplete = np.zeros(columns.shape[1], bool)
    for term in terms:
        is_incomplete |= np.isnan(columns[term.column])
    return ~is_incomplete


def get_term_centers(terms: Sequence[Term]) -> np.ndarray:
    """Return the center of each main effect, and 0 for interactions.

    Adding these to the terms restores the original units; interactions stay centered.
    """
    return np.array([term.center * term.is_shared for term in terms], float)
