"""The likelihood-ratio test of equal slopes in all leaves."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from lotustree.glm.covariance import divide_or_zero
from lotustree.inference.common_slopes import CommonSlopeModel
from lotustree.inference.regrowth import run_replicates
from lotustree.inference.rows import get_node_row_indices
from lotustree.methods.lotus.inference.leaves import (
    compute_leaf_variances,
    fit_leaves,
    get_model_based_variances,
)
from lotustree.methods.lotus.inference.regrowth import LotusRegrower, SelectionProcedure
from lotustree.methods.lotus.search.config import SearchConfig
from lotustree.methods.lotus.search.grower import GrownTree
from lotustree.methods.lotus.search.split_tests import compute_chi2_log_pvalue
from lotustree.tree.aggregation import AggregatedData
from lotustree.tree.parallel import ParallelConfig
from lotustree.tree.resampling import SIMULATION_STREAM, make_generator


class Homogeneity(NamedTuple):
    """A test of whether slopes differ between the leaves.

    Attributes
    ----------
    statistic : float
        The likelihood-ratio statistic of leaf-specific against common slopes. With
        clusters, weights or a numeric response it is divided by its design effect.
    df : int
        If it is 0, there is nothing to compare, and the other fields are NaN.
    pvalue_naive : float
        From the chi-square distribution, treating the tree as prespecified.
    pvalue : float
        Adjusted for model selection; this is the p-value to report.
    """

    statistic: float
    df: int
    pvalue_naive: float
    pvalue: float


class _Comparison(NamedTuple):
    statistic: float
    df: int
    tested: list[int]
    model: CommonSlopeModel
    null: np.ndarray


def compute_homogeneity_test(
    grown: GrownTree,
    sample: AggregatedData,
    procedure: SelectionProcedure,
    columns: list[int] | None,
    n_boot: int,
    workers: ParallelConfig,
) -> Homogeneity:
    """Test the slopes of `columns`, by default all those that the leaves use.

    The adjusted p-value comes from a parametric bootstrap: `n_boot` trees of the same
    size are grown on responses simulated under common slopes. If `n_boot` is 0, the
    tree is treated as prespecified.
    """
    config = procedure.config
    observed = _compute_likelihood_ratio(grown, sample, config, columns)
    if not observed.df:
        return Homogeneity(np.nan, 0, np.nan, np.nan)
    statistic = observed.statistic / _estimate_design_effect(
        grown, sample, config, observed.tested
    )
    naive_pvalue = float(chdtrc(observed.df, statistic))
    if not n_boot:
        return Homogeneity(statistic, observed.df, naive_pvalue, naive_pvalue)
    means = observed.model.predict_means(observed.null)
    low, high = _choose_outcomes(sample, means)
    simulated_log_pvalues = run_replicates(
        _simulate_log_pvalue,
        range(n_boot),
        _expand_to_both_outcomes(sample, low, high),
        procedure,
        divide_or_zero(means - low, high - low),
        int(grown.tree.is_leaf.sum()),
        columns,
        workers=workers,
        label="Simulating",
    )
    # Degrees of freedom vary from tree to tree, so p-values are compared.
    extreme_count = int(
        np.sum(
            np.array(simulated_log_pvalues)
            <= compute_chi2_log_pvalue(statistic, observed.df)
        )
    )
    pvalue = max((1 + extreme_count) / (1 + n_boot), naive_pvalue)
    return Homogeneity(statistic, observed.df, naive_pvalue, pvalue)


def _compute_likelihood_ratio(
    grown: GrownTree,
    sample: AggregatedData,
    config: SearchConfig,
    columns: list[int] | None,
) -> _Comparison:
    """Fit the leaves with leaf-specific slopes and with common slopes."""
    leaves, node_models = np.flatnonzero(grown.tree.is_leaf), grown.node_models
    used = {
        c
        for k in node_models.first[leaves]
        for c in node_models.get_terms(k)["column"].tolist()
    }
    # Shared terms are common to all leaves under both hypotheses.
    shared = {c for c in used if config.is_shared(np.array(c))} - set(columns or ())
    shared.update(config.shared_columns)
    indicators = config.imputation.indicator_columns if config.imputation else ()
    tested = sorted(used - shared - {*indicators}) if columns is None else columns
    rows = get_node_row_indices(grown.tree, sample)
    nonempty_leaves = [k for k in leaves.tolist() if len(rows[k])]
    incomplete_columns = {
        c for c in (*config.required_columns, *tested) if sample.has_missing[c]
    }
    model = CommonSlopeModel(
        sample,
        [rows[k] for k in nonempty_leaves],
        [*sorted(used - shared - set(tested)), *tested, *sorted(shared)],
        config.required_columns,
        [
            incomplete_columns
            - {*node_models.get_terms(node_models.first[k])["column"]}
            if grown.node_stats["is_relaxed"][k]
            else set()
            for k in nonempty_leaves
        ],
    )
    null, alternative = model.fit(len(tested) + len(shared)), model.fit(len(shared))
    statistic = max(float(null.deviance - alternative.deviance), 0.0)
    return _Comparison(
        statistic, alternative.rank - null.rank, tested, model, null.params
    )


def _estimate_design_effect(
    grown: GrownTree, sample: AggregatedData, config: SearchConfig, tested: list[int]
) -> float:
    """Return the variance inflation of the `tested` slopes over the model's."""
    if sample.clusters is None and not sample.has_unknown_variance:
        return 1.0
    leaves = fit_leaves(grown, sample, config)
    is_tested = np.isin(leaves.columns, tested)
    robust = compute_leaf_variances(leaves, config, "cluster")
    # An estimated dispersion is no lower bound, unlike that of a discrete family.
    ratios = robust[is_tested] / get_model_based_variances(leaves)[is_tested]
    ratios = np.maximum(ratios, 1e-300 if sample.family.has_dispersion else 1.0)
    # Unequal ratios make the statistic's tail heavier, so weight the larger ones more.
    return float(np.average(ratios, weights=ratios)) if is_tested.any() else 1.0


def _choose_outcomes(
    sample: AggregatedData, means: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the two responses that each row can have in a simulation.

    For a numeric response this is a wild bootstrap: the two-point distribution has the
    fitted mean, the squared residual as its variance, and no value outside the range.
    """
    if sample.family.is_binary:
        return np.zeros(len(means)), np.ones(len(means))
    distances = residuals = np.abs(sample.y - means)
    if sample.family.name != "gaussian":
        distances = np.minimum(residuals, 0.99 * means)
    return means - distances, means + divide_or_zero(residuals**2, distances)


def _expand_to_both_outcomes(
    sample: AggregatedData, low: np.ndarray, high: np.ndarray
) -> AggregatedData:
    """Give each row both responses, so that a simulation changes only the counts."""
    repeated = np.repeat(np.arange(len(sample.rows)), 2)
    weights = sample.sampling_weights
    order = 2 * np.repeat(sample.order, 2, axis=1)
    order[:, 1::2] += 1
    return replace(
        sample,
        rows=sample.rows[repeated],
        y=np.column_stack([low, high]).ravel(),
        counts=np.column_stack([sample.counts, np.zeros(len(low))]).ravel(),
        sampling_weights=None if weights is None else weights[repeated],
        offset=None if sample.offset is None else sample.offset[repeated],
        clusters=None,
        order=order,
    )


def _simulate_log_pvalue(
    regrower: LotusRegrower,
    replicate_index: int,
    probabilities: np.ndarray,
    leaf_count: int,
    columns: list[int] | None,
) -> float:
    """Return the naive log p-value of a tree grown on simulated responses."""
    sample, rng = (
        regrower.sample,
        make_generator(regrower.seed, SIMULATION_STREAM, replicate_index),
    )
    trials = sample.counts.reshape(-1, 2).sum(axis=1)
    events = rng.binomial(trials.astype(np.int64), probabilities)
    counts = np.column_stack([trials - events, events]).ravel()
    grown = regrower.grow_to_size(counts, leaf_count)
    sample, config = sample.with_counts(counts), regrower.config
    comparison = _compute_likelihood_ratio(grown, sample, config, columns)
    if not comparison.df:
        return 0.0
    design_effect = _estimate_design_effect(grown, sample, config, comparison.tested)
    return compute_chi2_log_pvalue(comparison.statistic / design_effect, comparison.df)
