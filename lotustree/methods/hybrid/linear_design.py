"""The design matrices of a hybrid model's leaves."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import override

import numpy as np

from lotustree.methods.hybrid.record import FittedHybridModel
from lotustree.methods.hybrid.search.covariance import BlockCovariance
from lotustree.methods.hybrid.search.subtree_fit import HybridPredictor
from lotustree.methods.hybrid.search.terms import build_design_matrix, get_term_centers
from lotustree.results.linear_design import DesignBlock, LinearDesign


class HybridDesign(LinearDesign[FittedHybridModel]):
    """The fallbacks are the tree alone, and then any model of the imputed rows."""

    @cached_property
    def _fallbacks(self) -> list[tuple[HybridPredictor, BlockCovariance]]:
        model = self.model
        tree_only = replace(model.predictor, terms=(), slopes=np.zeros(0))
        imputed = [] if model.imputed_model is None else [model.imputed_model]
        return [(tree_only, model.tree_covariance), *imputed]

    @override
    def iterate_leaf_blocks(
        self, columns: np.ndarray, node_index: int
    ) -> Iterator[DesignBlock]:
        model, leaf = self.model, self.model.leaf_indices[node_index]
        leaves = np.full(columns.shape[1], leaf)
        model_indices = np.zeros(len(leaves), int)
        if model.imputed_model is not None:
            model_indices[model.find_imputed_rows(columns, leaves)] = 2
        predictors = [model.predictor, *(item[0] for item in self._fallbacks)]
        for index in {0, *model_indices.tolist()}:
            uses_tree = predictors[index].get_tree_prediction_mask(columns, leaves)
            model_indices[uses_tree & (model_indices == index)] = 1
        start = 0
        for index, predictor in enumerate(predictors):
            order = np.arange(model.leaf_count) if index else model.logit_leaf_indices
            terms, rows = predictor.terms, np.flatnonzero(model_indices == index)
            if len(rows):
                x = columns.take(rows, 1)
                values, shifted = (
                    build_design_matrix(terms, v, slice(None), leaves[rows]).T
                    for v in (x, x + 1 + np.abs(x))
                )
                yield DesignBlock(
                    rows=rows,
                    values=values + get_term_centers(terms),
                    is_active=values != shifted,
                    columns=np.array([term.column for term in terms], int),
                    slopes=predictor.slopes,
                    intercept_indices=start
                    + np.union1d([0], np.flatnonzero(order == leaf)),
                    slope_indices=start + len(order) + np.arange(len(terms)),
                )
            start += len(order) + len(terms)

    @override
    def list_fallback_covariances(self) -> list[np.ndarray]:
        leaves = np.arange(self.model.leaf_count)
        return [
            self.model.selection_adjustment.adjust_for_selection(
                covariance.build_full_matrix(leaves, -get_term_centers(predictor.terms))
            )
            for predictor, covariance in self._fallbacks
        ]
