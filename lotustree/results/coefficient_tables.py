"""The public methods that tabulate the coefficients."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from lotustree.errors import LotusError
from lotustree.reporting.numbers import (
    format_coefficient_interval,
    format_odds_ratio_interval,
)
from lotustree.results.base import TreeResults
from lotustree.results.estimator import TreeEstimator
from lotustree.results.options import check_boolean, check_choice, check_real
from lotustree.results.record import FittedModel


class CoefficientResults[M: FittedModel, E: TreeEstimator](TreeResults[M, E]):
    """Tables of `params` with their intervals."""

    def odds_ratios(
        self, per: Mapping[str, float] | None = None, alpha: float = 0.05
    ) -> pd.DataFrame:
        """Return the odds ratio of every term but the intercept.

        Under a log or cloglog link, the first column is named `rate_ratio`,
        `mean_ratio` or `hazard_ratio` instead. MLRP's odds are those of a class
        against the reference.

        Parameters
        ----------
        per : dict, optional
            The change in a regressor to which its ratio refers, if not 1.
            ``{"lwt": 10}`` gives the ratio for ten more units of `lwt`.
        alpha : float
            The significance level of the intervals.

        Returns
        -------
        DataFrame
            `odds_ratio`, `lower`, `upper`, `pvalue` and `per`, indexed as `params`.
        """
        if not (ratio_name := self._model.family_terms.ratio):
            raise LotusError(
                f"The slopes of a {self._model.family_terms.model} model are not "
                "logarithms of ratios. Use params and conf_int()."
            )
        params, limits = self.params, self.conf_int(alpha)
        terms = params.index.get_level_values(-1)
        increments = self._check_increments(per, list(terms))
        increment = np.array([increments.get(term, 1.0) for term in terms])
        log_limits = np.sort(limits.to_numpy() * increment[:, None], axis=1)
        with np.errstate(over="ignore"):
            columns = {
                ratio_name.replace(" ", "_"): np.exp(params.to_numpy() * increment),
                "lower": np.exp(log_limits[:, 0]),
                "upper": np.exp(log_limits[:, 1]),
                "pvalue": self.pvalues.to_numpy(),
                "per": increment,
            }
        return pd.DataFrame(columns, params.index)[terms != "Intercept"]

    def get_coef_table(
        self, exponentiate: bool | None = None, alpha: float = 0.05
    ) -> pd.DataFrame:
        """Return the estimates and their intervals as text, for a paper.

        Parameters
        ----------
        exponentiate : bool, optional
            Whether to give ratios in place of coefficients. By default, if the link
            makes them ratios. The intercept is then the baseline odds or rate.
        alpha : float
            The significance level of the intervals.

        Returns
        -------
        DataFrame
            A row for each term, or for MLRP each class and term, and a column for each
            leaf under its rule. A hybrid has one model, and so one column. A cell reads
            ``0.95 (0.88, 1.03)``, and is empty if the leaf lacks the term.
        """
        terms = self._model.family_terms
        if exponentiate is None:
            exponentiate = bool(terms.ratio)
        if check_boolean("exponentiate", exponentiate) and not terms.ratio:
            raise LotusError(
                f"The slopes of a {terms.model} model are not logarithms of ratios. "
                "Use exponentiate=False."
            )
        index = self.params.index
        values = np.column_stack([self.params, self.conf_int(alpha)])
        if exponentiate:
            with np.errstate(over="ignore"):
                texts = [format_odds_ratio_interval(*row) for row in np.exp(values)]
        else:
            texts = [format_coefficient_interval(*row) for row in values]
        cells, rules = pd.Series(texts, index), self.nodes["rule"]
        if "node" not in index.names:
            return cells.to_frame(rules[1])
        labels = index.droplevel("node").unique()
        if labels.nlevels == 1:
            names = ["Intercept", *self._model.regressor_names]
            labels = pd.Index(names, name="term").intersection(labels, sort=False)
        columns = [
            cells.xs(leaf).reindex(labels, fill_value="") for leaf in self.leaves
        ]
        return pd.concat(columns, axis=1, keys=rules[self.leaves].tolist())

    def _check_increments(self, per: Any, terms: list[str]) -> dict[str, float]:
        if per is None:
            return {}
        if not isinstance(per, Mapping):
            raise TypeError(f'per must be a dict such as {{"age": 10}}, not {per!r}.')
        valid_names = dict.fromkeys([*self._model.regressor_names, *terms])
        valid_names.pop("Intercept", None)
        for name, increment in per.items():
            check_choice("A key of per", name, list(valid_names))
            if check_real(f"per[{name!r}]", increment) == 0:
                raise LotusError(f"per[{name!r}] cannot be 0.")
        return dict(per)
