"""statsmodels' information criteria, residuals and classification tables."""

import math
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import xlogy
from statsmodels.genmod.generalized_linear_model import GLM

from lotustree.errors import LotusError
from lotustree.formula.encoder import Encoded
from lotustree.results.estimator import TreeEstimator
from lotustree.results.families import make_statsmodels_family
from lotustree.results.options import check_real
from lotustree.results.record import FittedModel


class ResultsMixin(ABC):
    """The members of `TreeResults` that its mixins use."""

    _model: Any

    @property
    @abstractmethod
    def params(self) -> pd.Series:
        """The estimates."""

    @abstractmethod
    def predict(self, data: Any = None, which: str = "mean") -> Any:
        """Predict for each row of `data`, by default the training data."""

    @abstractmethod
    def _get_estimator(self, caller_name: str) -> TreeEstimator: ...


class FitStatisticsMixin(ResultsMixin):
    """The measures of fit that every method has."""

    _model: FittedModel

    @property
    def model(self) -> Any:
        """The unfitted model whose `fit` grew this tree. A loaded model has none."""
        return self._get_estimator("model").training.model

    @property
    def df_model(self) -> int:
        """The number of parameters, less those of the model of intercepts alone.

        A searched split counts as one parameter, a fixed split as none, and a
        coefficient that the leaves share as one.
        """
        intercept_count = max(len(self._model.encoder.classes) - 1, 1)
        return self._model.count_parameters() - intercept_count

    @property
    def df_resid(self) -> int:
        """`nobs` less the number of parameters, counted as in `df_model`."""
        return self._model.row_count - self._model.count_parameters()

    @property
    def aic(self) -> float:
        """``-2 llf + 2 k``, for k parameters counted as in `df_model`."""
        return self._compute_information_criterion(2)

    @property
    def bic(self) -> float:
        """``-2 llf + k log(nobs)``, for k parameters counted as in `df_model`."""
        return self._compute_information_criterion(math.log(self._model.row_count))

    def _compute_information_criterion(self, penalty: float) -> float:
        model = self._model
        return -2 * model.get_log_likelihood() + penalty * model.count_parameters()

    @cached_property
    def scale(self) -> float:
        """Pearson's chi-square over `df_resid` if Gaussian or gamma, and otherwise 1.

        It pools the leaves. ``glm(node).scale`` is that of one leaf.
        """
        if not self._model.family.has_dispersion:
            return 1.0
        estimator: Any = self._get_estimator("scale")
        sample = estimator.training.sample
        family = make_statsmodels_family(sample.family)
        means = family.fitted(
            estimator.compute_sample_log_odds(sample, estimator.sample_leaves)
        )
        statistic = sample.weights @ ((sample.y - means) ** 2 / family.variance(means))
        return float(statistic / self.df_resid) if self.df_resid > 0 else math.nan

    @cached_property
    def llnull(self) -> float:
        """The log-likelihood of an intercept and any offset, at this `scale`."""
        model, spec = self._model, self._model.encoder.design_spec
        is_weighted = model.node_counts.is_weighted or model.encoder.sampling_weights
        has_offset = spec.has_offset or spec.has_exposure
        if model.encoder.classes and not (is_weighted or has_offset):
            counts = model.node_counts.class_counts[0]
            return float(xlogy(counts, counts / counts.sum()).sum())
        sample = self._get_estimator("llnull").training.sample
        family, y = make_statsmodels_family(sample.family), sample.y
        means = np.full(len(y), np.average(y, weights=sample.weights))
        if has_offset:
            null_model = GLM(
                y, np.ones(len(y)), family, sample.offset, freq_weights=sample.weights
            )
            means = null_model.fit().fittedvalues
        return float(
            family.loglike(y, means, freq_weights=sample.weights, scale=self.scale)
        )

    @property
    def prsquared(self) -> float:
        """McFadden's pseudo R-squared, ``1 - llf / llnull``."""
        return 1 - self._model.get_log_likelihood() / self.llnull


class _ResidualInputs(NamedTuple):
    """By training row with a response. In a table of counts `y` is a proportion."""

    y: pd.Series
    means: np.ndarray
    trials: np.ndarray
    variance_weights: np.ndarray


class GLMResidualsMixin(ResultsMixin):
    """The residuals of a method with one linear predictor.

    They have the index of `fittedvalues`. As in statsmodels, they ignore frequency
    weights, and sampling weights act as ``var_weights``, on the scale of `deviance`.
    """

    @property
    def resid_response(self) -> pd.Series:
        """The response less its fitted mean; in a table of counts, in events."""
        rows = self._get_residual_inputs("resid_response")
        return rows.trials * (rows.y - rows.means)

    @property
    def resid_pearson(self) -> pd.Series:
        """`resid_response` over the square root of the family's variance function."""
        rows = self._get_residual_inputs("resid_pearson")
        variances = make_statsmodels_family(self._model.family).variance(rows.means)
        return (rows.y - rows.means) * np.sqrt(rows.variance_weights / variances)

    @property
    def resid_deviance(self) -> pd.Series:
        """The signed square root of each row's contribution to the deviance."""
        rows = self._get_residual_inputs("resid_deviance")
        residuals = make_statsmodels_family(self._model.family).resid_dev(
            rows.y.to_numpy(), rows.means, rows.variance_weights
        )
        return pd.Series(residuals, rows.y.index)

    def pred_table(self, threshold: float = 0.5) -> np.ndarray:
        """Count the training rows by observed and predicted outcome.

        Parameters
        ----------
        threshold : float
            An event is predicted where its probability exceeds this.

        Returns
        -------
        ndarray
            ``[observed, predicted]``, with the non-event first. It sums frequency
            weights, and ignores sampling weights.
        """
        if not self._model.is_binary:
            raise LotusError(
                "pred_table needs a binary response, but "
                f"{self._model.encoder.response} is numeric. Use evaluate()."
            )
        threshold = check_real("threshold", threshold, 0, 1)
        encoded = self._get_estimator("pred_table").training.encoded
        return _tabulate_classes(encoded, self.predict().to_numpy() > threshold, 2)

    def _get_residual_inputs(self, caller_name: str) -> _ResidualInputs:
        encoded = self._get_estimator(caller_name).training.encoded
        rows = encoded.get_input_rows()
        y, means, trials = rows.y, self.predict().to_numpy(), np.ones(len(rows.y))
        if encoded.is_expanded:
            trials = np.reshape(encoded.counts, (2, -1)).sum(axis=0)
            y = np.divide(rows.counts, trials, out=means.copy(), where=trials > 0)
        has_response, weights = ~np.isnan(rows.y), trials
        if rows.sampling_weights is not None:
            weights = trials * rows.sampling_weights
        return _ResidualInputs(
            pd.Series(y, rows.index)[has_response],
            means[has_response],
            trials[has_response],
            weights[has_response],
        )


class ClassResidualsMixin(ResultsMixin):
    """The residuals of a model of several classes, on the index of `fittedvalues`."""

    @property
    def resid_response(self) -> pd.DataFrame:
        """Each class's indicator less its probability, as `MNLogit` gives them."""
        indicators, probabilities = self._get_indicators("resid_response")
        return indicators - probabilities

    @property
    def resid_pearson(self) -> pd.DataFrame:
        """`resid_response` over ``sqrt(p)``. The squares sum to Pearson's statistic."""
        indicators, probabilities = self._get_indicators("resid_pearson")
        return (indicators - probabilities) / np.sqrt(probabilities)

    @property
    def resid_deviance(self) -> pd.Series:
        """``sqrt(-2 log p)`` for the observed class. Nominal classes give no sign."""
        indicators, probabilities = self._get_indicators("resid_deviance")
        return np.sqrt(-2 * np.log((indicators * probabilities).sum(axis=1)))

    def pred_table(self) -> np.ndarray:
        """Count the training rows by observed and most probable class.

        Returns
        -------
        ndarray
            ``[observed, predicted]``, in the order of `class_points`. It sums
            frequency weights.
        """
        encoded = self._get_estimator("pred_table").training.encoded
        probabilities = self.predict().to_numpy()
        return _tabulate_classes(
            encoded, probabilities.argmax(axis=1), probabilities.shape[1]
        )

    def _get_indicators(self, caller_name: str) -> tuple[np.ndarray, pd.DataFrame]:
        """Return the one-hot response and the fitted probabilities."""
        y = self._get_estimator(caller_name).training.encoded.y
        probabilities = self.predict()[~np.isnan(y)]
        return y[~np.isnan(y), None] == range(probabilities.shape[1]), probabilities


def _tabulate_classes(
    encoded: Encoded, predicted: np.ndarray, class_count: int
) -> np.ndarray:
    """Cross-tabulate `encoded.y` with `predicted`, which is by input row."""
    is_used = encoded.used
    cells = encoded.y * class_count + np.resize(predicted, len(encoded.y))
    counts = None if encoded.counts is None else encoded.counts[is_used]
    table = np.bincount(cells[is_used].astype(np.int64), counts, class_count**2)
    return table.reshape(class_count, class_count).astype(float)
