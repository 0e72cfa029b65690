"""Behaviour that the entry points of `lotus` and `cart_logit` share."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import wraps
from typing import Any, cast

import numpy as np
from scipy.special import ndtr

from lotustree.results.clusters import TABLE_ROW_COLUMN

# Fewer rows of a table cannot estimate the variation between them.
_MIN_TABLE_ROW_COUNT = 30
_OVERDISPERSION_LEVEL = 0.01
_OVERDISPERSION_NOTE = (
    "The counts vary more than binomial counts would, so tests and intervals treat "
    'each row of the table as a cluster. cov_type="nonrobust" assumes independent '
    "trials."
)


def allow_for_overdispersion[F: Callable[..., Any]](fit: F) -> F:
    """Make `fit` treat the rows of a table of counts as clusters, if they need it.

    The test is against the clustered fit, since a tree that took the trials as
    independent would split until the overdispersion was hidden.
    """

    @wraps(fit)
    def fit_table(model: Any, **options: Any) -> Any:
        encoded = model._encoded
        is_automatic = options.get("cov_type", "auto") == "auto"
        is_automatic &= options.get("groups") is None
        is_automatic &= not isinstance(options.get("cv"), list | tuple)
        if not (encoded.is_expanded and is_automatic):
            return fit(model, **options)
        events, non_events = encoded.counts.reshape(2, -1)
        if np.count_nonzero(events + non_events > 1) < _MIN_TABLE_ROW_COUNT:
            return fit(model, **options)
        # Numbering the clusters by their values makes the row order irrelevant.
        keys = [events, non_events, *encoded.get_input_rows().columns]
        clustered = copy(model)
        notes = (_OVERDISPERSION_NOTE, *model._encoder.notes)
        clustered._encoder = replace(model._encoder, notes=notes)
        row_numbers = np.lexsort(keys).argsort()
        frame = model._frame.assign(**{TABLE_ROW_COLUMN: row_numbers})
        clustered._inputs = replace(model._inputs, frame=frame)
        results = fit(clustered, **options | {"groups": TABLE_ROW_COLUMN})
        vars(clustered).update(vars(model))  # it is now `results.model`
        is_fitted = ~np.isnan(results._model.training.encoded.get_input_rows().y)
        pvalue = _test_overdispersion(
            events,
            (events + non_events) * is_fitted,
            results.predict().to_numpy(),
            len(results.params),
        )
        return results if pvalue < _OVERDISPERSION_LEVEL else fit(model, **options)

    return cast(F, fit_table)


def _test_overdispersion(
    events: np.ndarray, trials: np.ndarray, means: np.ndarray, parameter_count: int
) -> float:
    """Return the one-sided p-value of Tarone's (1979) score test, for fitted `means`.

    Under independence, each row's ``(r**2 - (1 - 2 p) r) / (p (1 - p)) - n``, with the
    residual r, has mean 0 and variance ``2 n (n - 1)``. Estimation lowers their sum by
    about ``n - 1`` for each parameter.
    """
    is_used = trials > 1
    events, trials = events[is_used], trials[is_used]
    means = means[is_used].clip(1e-9, 1 - 1e-9)
    residuals = events - trials * means
    scores = (residuals**2 - (1 - 2 * means) * residuals) / (means * (1 - means))
    total = np.sum(scores - trials) + parameter_count * np.mean(trials - 1)
    return float(ndtr(-total / np.sqrt(2 * trials @ (trials - 1))))
