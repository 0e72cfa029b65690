"""The public methods for effects on the scale of the response."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from lotustree.errors import LotusError
from lotustree.formula.encoder import Encoded
from lotustree.results.coefficient_tables import CoefficientResults
from lotustree.results.estimator import TreeEstimator
from lotustree.results.linear_design import LinearDesign
from lotustree.results.marginal_effects import (
    MarginalEffects,
    check_margeff_options,
    compute_marginal_effects,
)
from lotustree.results.options import check_choice, check_proportion
from lotustree.results.record import FittedBinaryModel
from lotustree.results.standardization import Standardizer


class EffectResults[M: FittedBinaryModel, E: TreeEstimator](CoefficientResults[M, E]):
    """The effects of regressors in a model with one linear predictor."""

    @abstractmethod
    def _make_linear_design(self) -> LinearDesign:
        """Return the design matrices of the model."""

    def get_effects(
        self,
        term: str | Sequence[str],
        scale: str = "difference",
        alpha: float = 0.05,
        *,
        values: Sequence[Any] | None = None,
    ) -> pd.DataFrame:
        """Return a variable's standardised effect in each leaf, and overall.

        Each training row is predicted under each arm, with its interactions and
        transforms recomputed, and the predictions are averaged. The intervals are by
        the delta method on the adjusted covariance, given the rows' covariates.

        Parameters
        ----------
        term : str or list of str
            A regressor or a term, as for `focus`. Each level is compared with the
            reference, and the higher of two numbers with the lower. Any other number
            is increased by 1 in every row.
        scale : str
            ``"difference"``, or ``"ratio"`` for ratios of risks, rates or means.
        alpha : float
            The significance level of the intervals.
        values : list, optional
            The levels or numbers to compare instead, with the reference first.

        Returns
        -------
        DataFrame
            By `node` and `contrast`; the last node is ``"overall"``. `nobs`, `events`
            and the standardised `mean` describe the arm, and the same after
            ``reference_`` its reference. Then come `estimate`, `lower`, `upper` and
            `pvalue`. With an exposure the means are rates. A leaf that cannot estimate
            a contrast, for lack of an arm, has NaN and is left out of ``"overall"``.
        """
        check_choice("scale", scale, ("difference", "ratio"))
        alpha = check_proportion("alpha", alpha)
        names: list[Any] = list(term) if is_list_like(term) else [term]
        if not names or not all(isinstance(name, str) for name in names):
            raise TypeError(f"term must be a name or a list of names, not {term!r}.")
        if values is not None and not (
            is_list_like(values) and 2 <= len(set(values)) == len(values)
        ):
            raise LotusError(
                f"values must list two or more distinct values, not {values!r}."
            )
        estimator = self._get_estimator("get_effects")
        design = self._make_linear_design()
        settings = None if values is None else list(values)
        frame = pd.concat(
            Standardizer(design, estimator, name, settings).make_frame(scale, alpha)
            for name in names
        )
        frame = frame[~frame.index.duplicated()]
        nodes, contrasts = [*self.leaves, "overall"], frame.index.unique("contrast")
        order = np.arange(len(frame)).reshape(len(contrasts), -1).T.ravel()
        # Ascending codes let pandas look up a node without sorting mixed labels.
        index = pd.MultiIndex(
            [pd.Index(nodes, object), contrasts],
            np.indices((len(nodes), len(contrasts))).reshape(2, -1),
            names=["node", "contrast"],
        )
        return frame.iloc[order].set_axis(index)

    def get_margeff(
        self,
        at: str = "overall",
        method: str = "dydx",
        *,
        dummy: bool = False,
        node: int = 1,
    ) -> MarginalEffects:
        """Return each regressor's average marginal effect on the mean.

        Each training row contributes the derivative in its own leaf. As in statsmodels,
        every column varies alone; `get_effects` recomputes interactions.

        Parameters
        ----------
        at, method, dummy
            Only statsmodels' defaults are supported.
        node : int
            The heap number of the node over whose rows to average.

        Returns
        -------
        MarginalEffects
            `margeff`, `margeff_se` and ``summary_frame()``.
        """
        check_margeff_options(at, method, dummy)
        return compute_marginal_effects(
            self._make_linear_design(),
            self._get_estimator("get_margeff"),
            self._find_node_index(node),
        )

    def _predict_terms(self, encoded: Encoded, leaves: np.ndarray) -> pd.DataFrame:
        """Return the result of ``predict(which="terms")``."""
        model = self._model
        terms = {r.column: r.term for r in model.encoder.regressors}
        names = list(dict.fromkeys(terms.values()))
        term_indices = {column: names.index(term) for column, term in terms.items()}
        parts = np.zeros((len(names), len(leaves)))
        for block in self._make_linear_design().iterate_blocks(encoded.columns, leaves):
            products = (block.values * block.slopes).T
            for column, product in zip(block.columns.tolist(), products, strict=True):
                parts[term_indices[column], block.rows] += product
        linear = model.compute_linear_predictor(encoded.columns, leaves)
        names, rows = ["Intercept", *names], [linear - parts.sum(axis=0), *parts]
        if encoded.offset is not None:
            names, rows = [*names, "(offset)"], [*rows, encoded.offset]
        return pd.DataFrame(
            np.transpose(rows), encoded.index, pd.Index(names, name="term")
        )
