"""The record that an MLRP tree's summary and plots are built from."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lotustree.inference.intervals import UncertainEstimates
from lotustree.methods.mlrp.search.estimates import Estimates
from lotustree.methods.mlrp.search.growth_path import FitParameters
from lotustree.reporting.conditions import format_label
from lotustree.reporting.records import TreeDescription


@dataclass(frozen=True)
class MlrpDescription:
    """A tree, its estimates, and the names of the retained and dropped covariates."""

    description: TreeDescription
    parameters: FitParameters
    estimates: Estimates
    covariates: tuple[str, ...]
    dropped_covariates: tuple[str, ...]
    has_imputation: bool
    uses_complete_rows: bool
    selection_note: str = ""

    @cached_property
    def labels(self) -> list[str]:
        """The class labels, formatted for display."""
        return [format_label(label) for label in self.description.classes]

    @cached_property
    def coefficients(self) -> np.ndarray:
        """The leaf intercepts and slopes, aligned with `Estimates.standard_errors`."""
        intercepts, slopes = self.estimates.space.compute_log_odds()
        is_leaf = self.description.tree.is_leaf
        leaf_intercepts = intercepts[is_leaf] - self.estimates.means @ slopes
        return np.vstack([leaf_intercepts, slopes])[:, 1:]

    @property
    def coefficient_estimates(self) -> UncertainEstimates:
        """`coefficients` with their uncertainty."""
        return UncertainEstimates.from_normal(
            self.coefficients, self.estimates.standard_errors
        )
