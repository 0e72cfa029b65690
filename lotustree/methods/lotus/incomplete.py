"""Goodness of fit on the training rows that have a missing predictor."""

from dataclasses import dataclass

import numpy as np

from lotustree.glm.covariance import sum_by_cluster
from lotustree.tree.aggregation import AggregatedData
from lotustree.tree.dispersion import compute_null_predictor


@dataclass(frozen=True)
class IncompleteRowStats:
    """Sums over the incomplete rows.

    Attributes
    ----------
    row_count, event_count : float
    expected_event_count, event_count_variance : float
        Under the model.
    deviance_difference, deviance_difference_se : float
        The model's deviance minus that of the overall event rate, and its standard
        error.
    """

    row_count: float = 0.0
    event_count: float = 0.0
    expected_event_count: float = 0.0
    event_count_variance: float = 0.0
    deviance_difference: float = 0.0
    deviance_difference_se: float = 0.0

    @classmethod
    def from_sample(
        cls, sample: AggregatedData, linear_predictor: np.ndarray
    ) -> IncompleteRowStats:
        """Compute the sums from the `linear_predictor` of every row of `sample`."""
        family = sample.family
        rows = np.isnan(sample.columns[sample.has_missing].sum(axis=0))[sample.rows]
        weights, y, linear_predictor = (
            sample.weights[rows],
            sample.y[rows],
            linear_predictor[rows],
        )
        means = family.compute_mean(linear_predictor)
        null_deviance = family.compute_deviance(y, compute_null_predictor(sample)[rows])
        differences = family.compute_deviance(y, linear_predictor) - null_deviance
        deviations = differences - np.average(differences, weights=weights)
        variances = (y - means) ** 2
        if family.is_binary:
            variances = means * (1 - means)
        squared_weights = weights**2 / sample.counts[rows]
        event_variance = squared_weights @ variances
        difference_variance = squared_weights @ deviations**2
        if sample.clusters is not None:
            sums = sum_by_cluster(
                weights * [y - means, deviations], sample.clusters[rows]
            )
            event_variance, difference_variance = np.maximum(
                (sums**2).sum(axis=1), [event_variance, difference_variance]
            )
        return cls(
            row_count=float(sample.counts[rows].sum()),
            event_count=float(weights @ y),
            expected_event_count=float(weights @ means),
            event_count_variance=float(event_variance),
            deviance_difference=float(weights @ differences),
            deviance_difference_se=float(np.sqrt(difference_variance)),
        )
