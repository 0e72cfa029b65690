"""Prepare the encoded rows for a LOTUS search: derive, impute, aggregate and scale."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from lotustree.errors import LotusError
from lotustree.formula.derived import add_derived_regressors
from lotustree.formula.encoder import Encoded, Encoder
from lotustree.formula.missing import drop_incomplete_rows
from lotustree.methods.base import (
    aggregate_encoded_rows,
    encode_validation,
    normalize_sampling_weights,
)
from lotustree.methods.lotus.search.presets import AlgorithmOptions
from lotustree.results.clusters import ClusterSpec, encode_held_out_clusters
from lotustree.results.imputation import impute_logistic_regressors
from lotustree.tree.aggregation import AggregatedData
from lotustree.tree.dispersion import estimate_dispersion
from lotustree.tree.resampling import Fold


class PreparedRows(NamedTuple):
    """The final encoder, its rows with their clusters, their aggregate and folds."""

    encoder: Encoder
    encoded: Encoded
    sample: AggregatedData
    folds: list[Fold]


def check_preset_support(
    encoder: Encoder, preset: str, algorithm: AlgorithmOptions
) -> None:
    """Raise if `algorithm` cannot fit the model that `encoder` describes."""
    if algorithm.split_selector == "chi_square" and encoder.family.name != "logit":
        raise LotusError(
            f'preset="{preset}" is the published algorithm, which fits only the logit, '
            f'not the {encoder.family.name} model. Use preset="inference" or '
            '"accurate".'
        )
    if algorithm.is_penalized and encoder.shared_terms:
        raise LotusError(
            f'shared() needs unshrunk estimates, unlike those of preset="{preset}". '
            'Use preset="inference", or mark those terms f().'
        )


def prepare_search_sample(
    encoder: Encoder,
    encoded: Encoded,
    algorithm: AlgorithmOptions,
    node_model: str,
    focus_columns: tuple[int, ...],
    data: Any,
    groups: Any,
    test_masks: Sequence[np.ndarray],
) -> PreparedRows:
    """Apply `algorithm`'s treatment to the training rows, which came from `data`.

    Each of `test_masks` selects the rows of `data` that one fold holds out.
    """
    if algorithm.missing_strategy == "drop":
        encoded = drop_incomplete_rows(encoder, encoded)
    encoded = normalize_sampling_weights(encoded)
    if algorithm.derive_terms:
        shares_terms = algorithm.share_terms and node_model == "multiple"
        encoder, encoded = add_derived_regressors(
            encoder, encoded, focus_columns, shares_terms
        )
    sample, clusters = aggregate_encoded_rows(encoder, encoded, "data", data, groups)
    encoded = replace(encoded, clusters=clusters)
    folds = [_aggregate_fold(encoder, encoded, sample, mask) for mask in test_masks]
    if algorithm.missing_strategy == "regression":
        # Rows that lack the focus must not inform its slope. Without a penalty the
        # search requires its raw columns instead.
        unimputed = list(focus_columns) if algorithm.is_penalized else []
        encoder, encoded = impute_logistic_regressors(
            encoder, encoded, sample, unimputed
        )
        sample = replace(
            sample,
            columns=encoded.columns,
            variables=encoder.variables,
            regressors=encoder.regressors,
        )
    # AIC, priors and the rules for incomplete rows compare gains with constants.
    needs_residual_dispersion = (
        node_model != "multiple"
        or algorithm.is_penalized
        or encoder.design_spec.imputation is not None
    )
    sample = estimate_dispersion(sample, needs_residual_dispersion)
    return PreparedRows(encoder, encoded, sample, folds)


def read_test_masks(splits: Sequence[Any], row_count: int) -> list[np.ndarray]:
    """Return the test rows of scikit-learn's ``(train, test)`` pairs, as masks."""
    rows, masks = np.arange(row_count), []
    for split in splits:
        is_pair = isinstance(split, tuple | list) and len(split) == 2
        if not is_pair or not np.array_equal(np.sort(np.hstack(split)), rows):
            raise LotusError(
                "Each item of cv must be a pair (train, test) of row positions, which "
                f"together have each of the {row_count:,} rows once."
            )
        masks.append(np.isin(rows, split[1]))
    return masks


def _aggregate_fold(
    encoder: Encoder, encoded: Encoded, sample: AggregatedData, is_test: np.ndarray
) -> Fold:
    # Counting the test rows twice leaves the distinct rows and their order unchanged.
    counts = encoded.get_counts() * (1.0 + np.resize(is_test, len(encoded.y)))
    doubled = aggregate_encoded_rows(encoder, replace(encoded, counts=counts), "data")[
        0
    ]
    held_out = doubled.counts - sample.counts
    return Fold(np.flatnonzero(held_out), held_out[held_out > 0])


def prepare_validation_sample(
    rows: PreparedRows, validation: Any, cluster_spec: ClusterSpec | None
) -> AggregatedData:
    """Encode and aggregate the `validation` table like the training `rows`."""
    is_weighted = rows.sample.sampling_weights is not None
    encoded = encode_validation(rows.encoder, validation, is_weighted)
    encoded = normalize_sampling_weights(encoded)
    clusters = encode_held_out_clusters(
        cluster_spec, validation, encoded.used, "validation"
    )
    encoded = replace(encoded, clusters=clusters)
    return aggregate_encoded_rows(rows.encoder, encoded, "validation")[0]
