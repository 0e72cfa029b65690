"""The reported node models: statsmodels' fits, from the search's estimates."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import groupby
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd

from lotustree.formula.encoder import Encoder
from lotustree.glm.cluster_covariance import (
    ClusteredRegression,
    ClusterInfluence,
    combine_df,
)
from lotustree.glm.logistic import fit_logistic
from lotustree.inference.rows import select_complete_rows
from lotustree.methods.lotus.leaf_model import LeafModel, SharedEffects
from lotustree.methods.lotus.record import LotusTrainingData
from lotustree.methods.lotus.search.grower import GrownTree
from lotustree.methods.lotus.search.model_arrays import NodeModels
from lotustree.methods.lotus.search.refit import RefitResult
from lotustree.results.formula_glm import (
    GLMDesignSpec,
    attach_design_spec,
    encode_regressors,
    select_columns,
)
from lotustree.results.node_glm import (
    GLMData,
    build_centered_design,
    build_labeled_design,
    fit_glm,
    make_clustered_regression,
)
from lotustree.tree.aggregation import AggregatedData
from lotustree.tree.routing import route_rows


@dataclass(frozen=True)
class NodeFitter:
    """Refits, with statsmodels, the node models that the search selected."""

    training: LotusTrainingData
    grown: GrownTree
    shared_effects: SharedEffects | None = None

    def fit_leaf_model(self, node_index: int, model_index: int) -> LeafModel:
        """Fit the model `model_index` of `grown` to the rows of node `node_index`."""
        leaf_model, regression = self._fit_leaf(node_index, model_index)
        if regression is None:
            return leaf_model
        contrasts = np.eye(len(leaf_model.means) + 1)
        covariance, df = regression.estimate_covariance(
            np.vstack([contrasts, np.append(1, -leaf_model.means)]),
            bool(self.grown.node_models.models["is_firth"][model_index]),
        )
        return replace(leaf_model, covariance=covariance, df=df)

    def compute_cluster_influence(self, node_index: int) -> ClusterInfluence:
        """Return each cluster's influence on the model of node `node_index`."""
        model_index = self.grown.node_models.first[node_index]
        regression = self._fit_leaf(node_index, model_index)[1]
        assert regression is not None
        return regression.compute_influence()

    def select_leaf_rows(
        self, node_index: int, model_index: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return a model's regressors, and its rows in the estimation sample."""
        sample, indices = self.training.estimation_sample, self._node_rows[node_index]
        x, is_complete = self._select_regressors(
            node_index,
            sample.columns,
            sample.rows[indices],
            self.get_terms(model_index),
        )
        return x, indices[is_complete]

    def select_leaf_data(
        self, node_index: int, model_index: int
    ) -> tuple[np.ndarray, GLMData]:
        """Return the centered design and the rows that `fit_leaf_model` fits."""
        x, indices = self.select_leaf_rows(node_index, model_index)
        design = build_centered_design(x, self.get_terms(model_index)["mean"])
        return design, select_glm_data(self.training.estimation_sample, indices)

    def _fit_leaf(
        self, node_index: int, model_index: int
    ) -> tuple[LeafModel, ClusteredRegression | None]:
        """Return the model that ignores clusters, and any clustered regression."""
        record = self.grown.node_models.models[model_index]
        terms = self.get_terms(model_index)
        design, rows = self.select_leaf_data(node_index, model_index)
        start, clusters = np.append(record["intercept"], terms["slope"]), rows.clusters
        fitted = fit_glm(
            design,
            rows,
            start,
            firth=bool(record["is_firth"]),
            cov_type=self.training.parameters.cov_type
            if clusters is None
            else "nonrobust",
        )
        leaf_model = LeafModel(
            tuple(terms["column"].tolist()),
            float(fitted.params[0]),
            fitted.params[1:],
            terms["mean"].copy(),
            fitted.cov_params(),
            int(record["required_column"]),
        )
        if clusters is None:
            return leaf_model, None
        return leaf_model, make_clustered_regression(fitted, clusters)

    def fit_labeled_glm(self, node_index: int, encoder: Encoder) -> Any:
        """Fit a node's model with labeled columns, on the unaggregated rows."""
        training, model_index = self.training, self.grown.node_models.first[node_index]
        encoded, sample, terms = (
            training.encoded,
            training.estimation_sample,
            self.get_terms(model_index),
        )
        if sample.counts is training.sample.counts:
            rows = np.flatnonzero(encoded.used)
            rows = np.sort(rows[self._assign_rows(rows)[node_index]])
            counts = _take_optional(encoded.counts, rows)
        else:
            sample_indices = self._node_rows[node_index]
            sample_indices = sample_indices[np.argsort(sample.rows[sample_indices])]
            rows, counts = sample.rows[sample_indices], sample.counts[sample_indices]
        x, is_complete = self._select_regressors(
            node_index, encoded.columns, rows, terms
        )
        rows, counts = rows[is_complete], _take_optional(counts, is_complete)
        y, offset = encoded.y[rows], _take_optional(encoded.offset, rows)
        weights = _take_optional(encoded.sampling_weights, rows)
        compute_shared_offset = None
        if (effects := self.shared_effects) is not None:
            shift = effects.compute_offset(
                encoded.columns[np.ix_(effects.columns, rows)]
            )
            offset = shift if offset is None else offset + shift
            shared_encoder = select_columns(encoder, effects.columns.tolist())
            compute_shared_offset = partial(
                _compute_shared_offset, shared_encoder, effects
            )
        record = self.grown.node_models.models[model_index]
        intercept, firth = record["intercept"], bool(record["is_firth"])
        fill_values = np.full(len(terms), np.nan)
        if training.config.algorithm.is_penalized:
            fill_values = terms["mean"].copy()
            x = _fill_missing(fill_values, x)
            unpenalized = fit_logistic(
                x, y, _multiply_optional(counts, weights), offset, sample.family
            )
            terms["slope"], terms["mean"] = unpenalized.slopes, unpenalized.centers
            terms, x = terms[unpenalized.used], x[unpenalized.used]
            fill_values = fill_values[unpenalized.used]
            intercept, firth = unpenalized.intercept, unpenalized.separated
        regressors = [encoder.regressors[column] for column in terms["column"]]
        names = [regressor.name for regressor in regressors]
        design, centers = build_labeled_design(x, names, encoded.index[rows])
        data = GLMData(
            pd.Series(y, design.index, name=encoder.response),
            counts,
            var_weights=weights,
            offset=offset,
            clusters=_take_optional(encoded.clusters, rows),
            family=sample.family,
        )
        intercept += terms["slope"] @ (centers - terms["mean"])
        start, cov_type = (
            np.append(intercept, terms["slope"]),
            training.parameters.cov_type,
        )
        results = fit_glm(design, data, start, firth=firth, cov_type=cov_type)
        columns = terms["column"]
        if self.grown.node_stats["uses_complete_rows"][node_index]:
            columns = columns + training.config.raw_offset
        spec = GLMDesignSpec(
            select_columns(encoder, columns.tolist()),
            partial(_fill_missing, fill_values),
            centers,
            [regressor.term for regressor in regressors],
            compute_shared_offset,
        )
        return attach_design_spec(results, spec)

    def find_rebased_references(self, node_index: int) -> dict[str, str]:
        """Map each term whose reference level is absent to its new reference dummy."""
        sample, config = self.training.estimation_sample, self.training.config
        if config.algorithm.is_penalized:
            return {}
        kept_columns = set(
            self.get_terms(self.grown.node_models.first[node_index])["column"].tolist()
        )
        required_columns, references = (
            [*self.grown.get_required_columns(node_index, config), *kept_columns],
            {},
        )
        for term, group in groupby(sample.regressors, attrgetter("term")):
            columns = [r.column for r in group]
            is_dropped = [column not in kept_columns for column in columns]
            if all(is_dropped) or not any(is_dropped):
                continue
            raw_columns = [column + config.raw_offset for column in columns]
            sample_indices = select_complete_rows(
                sample, self._node_rows[node_index], [*required_columns, *raw_columns]
            )
            x = sample.columns[np.ix_(raw_columns, sample.rows[sample_indices])]
            is_one_hot = np.isin(x, (0, 1)).all() and (x.sum(axis=0) == 1).all()
            present_columns = np.compress(x.any(axis=1) & is_dropped, columns)
            if is_one_hot and len(present_columns) == 1:
                references[term] = sample.regressors[present_columns[0]].name
        return references

    def get_terms(self, model_index: int) -> np.ndarray:
        """Return a copy of a model's terms, in column order."""
        return np.sort(self.grown.node_models.get_terms(model_index), order="column")

    def _select_regressors(
        self, node_index: int, columns: np.ndarray, rows: np.ndarray, terms: np.ndarray
    ) -> tuple[np.ndarray, Any]:
        """Return a model's regressors on the complete cases, and their selector."""
        x, has_missing = (
            np.empty((len(terms), len(rows))),
            self.training.sample.has_missing,
        )
        for values, column in zip(x, terms["column"].tolist(), strict=True):
            values[:] = columns[column].take(rows)
        required_columns = [
            *self.grown.get_required_columns(node_index, self.training.config),
            *terms["column"],
        ]
        if (
            self.training.config.algorithm.imputes_missing
            or not has_missing[required_columns].any()
        ):
            return x, slice(None)
        is_complete = ~np.isnan(columns[np.array(required_columns)[:, None], rows]).any(
            axis=0
        )
        return (
            (x[:, is_complete], is_complete) if is_complete.any() else (x, slice(None))
        )

    @cached_property
    def _node_rows(self) -> list[np.ndarray]:
        """The indices of each node's rows in the estimation sample."""
        sample = self.training.estimation_sample
        sample_indices = np.flatnonzero(sample.counts)
        return [
            sample_indices[rows]
            for rows in self._assign_rows(sample.rows[sample_indices])
        ]

    def _assign_rows(self, rows: np.ndarray) -> list[np.ndarray]:
        """Return each node's indices into `rows`. An empty node gets its parent's."""
        tree = self.grown.tree
        node_rows = tree.get_node_rows(
            route_rows(tree, self.training.encoded.columns)[rows]
        )
        for node_index, parent in enumerate(tree.nodes["parent"].tolist()):
            node_rows[node_index] = node_rows[
                node_index if len(node_rows[node_index]) else parent
            ]
        return node_rows


def select_glm_data(sample: AggregatedData, indices: np.ndarray) -> GLMData:
    """Return the response, weights and offsets of the distinct rows at `indices`."""
    return GLMData(
        sample.y[indices],
        sample.counts[indices],
        var_weights=_take_optional(sample.sampling_weights, indices),
        offset=_take_optional(sample.offset, indices),
        clusters=_take_optional(sample.clusters, indices),
        family=sample.family,
    )


def extract_penalized_models(fit: RefitResult) -> dict[int, LeafModel]:
    """Return the leaves' penalized models, which statsmodels cannot fit."""
    node_models, leaf_models = fit.grown.node_models, {}
    for node_index in np.flatnonzero(fit.grown.tree.is_leaf).tolist():
        terms = np.sort(node_models.get_terms(node_index), order="column")
        order = _get_parameter_order(node_models, node_index)
        leaf_terms = terms[np.isfinite(terms["low"])]
        leaf_models[node_index] = LeafModel(
            tuple(terms["column"].tolist()),
            float(node_models.models["intercept"][node_index]),
            terms["slope"].copy(),
            terms["mean"].copy(),
            fit.covariance[node_index][order[:, None], order],
            clip_bounds=np.array([leaf_terms["low"], leaf_terms["high"]]),
        )
        if fit.cluster_fits:
            model, df = leaf_models[node_index], fit.cluster_fits[node_index].df[order]
            variances = np.append(1, model.means**2) * model.covariance.diagonal()
            df = np.append(df, combine_df(variances, df).clip(1))
            leaf_models[node_index] = replace(model, df=df)
    return leaf_models


def extract_penalized_influence(fit: RefitResult, node_index: int) -> ClusterInfluence:
    """Return each cluster's influence on a penalized model through the leaf's rows."""
    clusters, values = fit.cluster_fits[node_index].regression.compute_influence()
    order = _get_parameter_order(fit.grown.node_models, node_index)
    return ClusterInfluence(clusters, values[:, order])


def _get_parameter_order(node_models: NodeModels, node_index: int) -> np.ndarray:
    """Return the solver's index of the intercept and of each slope, by column."""
    order = np.argsort(node_models.get_terms(node_index)["column"])
    return np.append(0, node_models.get_varying_indices(node_index)[order] + 1)


def _fill_missing(fill_values: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Replace NaN in `x`, regressors by rows, with each regressor's fill value."""
    return np.where(np.isnan(x), fill_values[:, None], x)


def _take_optional(values: np.ndarray | None, sample_indices: Any) -> np.ndarray | None:
    return None if values is None else values[sample_indices]


def _multiply_optional(first: Any, second: Any) -> np.ndarray | None:
    return first if second is None else second if first is None else first * second


def _compute_shared_offset(
    encoder: Encoder, effects: SharedEffects, data: Any
) -> np.ndarray:
    return effects.compute_offset(encode_regressors(encoder, data))
