"""Average marginal effects, with statsmodels' attribute names."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from lotustree.errors import LotusError
from lotustree.inference.intervals import UncertainEstimates
from lotustree.results.estimator import TreeEstimator
from lotustree.results.linear_design import LinearDesign
from lotustree.results.options import check_boolean, check_choice, check_proportion

# The step of a central difference on the scale of the link.
_STEP = 1e-5


@dataclass(frozen=True, eq=False, repr=False)
class MarginalEffects:
    """Average marginal effects, as `get_margeff` returns them.

    Attributes
    ----------
    index : Index
        The rows of `summary_frame`: the regressors, or for MLRP the classes and
        regressors. MLRP's arrays are ``[regressor, class]``, as `MNLogit`'s.
    """

    index: pd.Index
    _estimates: UncertainEstimates = field(repr=False)

    @property
    def margeff(self) -> np.ndarray:
        """The mean derivative of the predicted mean by each regressor."""
        return self._estimates.values.copy()

    @property
    def margeff_se(self) -> np.ndarray:
        """The standard errors, by the delta method on the adjusted covariance."""
        return self._estimates.standard_errors.copy()

    @property
    def tvalues(self) -> np.ndarray:
        """`margeff` over `margeff_se`."""
        return self._estimates.compute_statistics()

    @property
    def pvalues(self) -> np.ndarray:
        """The two-sided p-values of `tvalues`."""
        return self._estimates.compute_pvalues()

    def conf_int(self, alpha: float = 0.05) -> np.ndarray:
        """Return the lower and upper ``1 - alpha`` limits, in two columns."""
        limits = self._estimates.compute_limits(check_proportion("alpha", alpha))
        return limits.swapaxes(0, 1)

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the effects and ``1 - alpha`` limits, under statsmodels' labels."""
        lower, upper = self.conf_int(alpha).swapaxes(0, 1)
        columns = {
            "dy/dx": self.margeff,
            "Std. Err.": self.margeff_se,
            "z": self.tvalues,
            "Pr(>|z|)": self.pvalues,
            "Conf. Int. Low": lower,
            "Cont. Int. Hi.": upper,
        }
        return pd.DataFrame({k: v.T.ravel() for k, v in columns.items()}, self.index)

    def __repr__(self) -> str:
        return self.summary_frame().to_string()


def check_margeff_options(at: str, method: str, dummy: bool) -> None:
    """Raise unless the arguments of `get_margeff` are statsmodels' defaults."""
    check_choice("at", at, ("overall",))
    check_choice("method", method, ("dydx",))
    if check_boolean("dummy", dummy):
        raise LotusError(
            "dummy=True is not supported. For a discrete change use get_effects(term), "
            "or for MLRP average predict() with the variable set to each level."
        )


def compute_marginal_effects(
    design: LinearDesign, estimator: TreeEstimator, node_index: int
) -> MarginalEffects:
    """Average ``h'(eta) b_j`` over a node's training rows, for the inverse link h.

    The gradient of a row's effect is ``h''(eta) b_j x + h'(eta) e_j``.
    """
    model, sample, encoder = design.model, estimator.training.sample, estimator.encoder
    regressors = [
        r for r in encoder.regressors if encoder.design_spec.columns[r.column]
    ]
    effect_columns = np.array([r.column for r in regressors], int)
    node_rows = model.tree.get_node_rows(estimator.sample_leaves)
    rows = node_rows[node_index]
    columns, leaves = (
        sample.columns[:, sample.rows[rows]],
        estimator.sample_leaves[rows],
    )
    weights = sample.weights[rows] / sample.weights[rows].sum()
    offset = None if sample.offset is None else sample.offset[rows]
    linear = model.compute_log_odds(columns, leaves, offset)
    below, first, above = (
        weights * model.family.compute_mean_derivative(linear + step)
        for step in (-_STEP, 0, _STEP)
    )
    second = (above - below) / (2 * _STEP)
    effects = np.zeros(len(regressors))
    gradients = np.zeros((len(regressors), design.parameter_count))
    for block in design.iterate_blocks(columns, leaves):
        membership = effect_columns[:, None] == block.columns
        row_slopes = (membership * block.slopes) @ block.is_active.T
        effects += row_slopes @ first[block.rows]
        block.add_gradient(gradients, row_slopes * second[block.rows])
        totals = first[block.rows] @ block.is_active
        gradients[:, block.slope_indices] += membership * totals
    overlap = sum(
        design.count_overlap(
            sample.columns[:, sample.rows[node_rows[leaf]]],
            leaf,
            sample.weights[node_rows[leaf]] / sample.weights[rows].sum(),
        )
        for leaf in np.unique(leaves).tolist()
    )
    return MarginalEffects(
        pd.Index([r.name for r in regressors]),
        design.apply_delta_method(effects, gradients, overlap),
    )
