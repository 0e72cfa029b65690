"""The design matrices of a LOTUS model's leaves."""

from collections.abc import Iterator
from functools import cached_property
from typing import override

import numpy as np

from lotustree.methods.lotus.estimator import LotusEstimator
from lotustree.methods.lotus.leaf_model import LeafModel, iterate_chain_designs
from lotustree.methods.lotus.record import FittedLotusModel
from lotustree.results.linear_design import DesignBlock, LinearDesign


class LotusDesign(LinearDesign[FittedLotusModel]):
    """Each model of each leaf has its own intercept and slopes."""

    @cached_property
    def _fallbacks(self) -> list[LeafModel]:
        return [m for chain in self.model.fallback_models.values() for m in chain]

    @cached_property
    def _start_indices(self) -> dict[int, int]:
        """The first parameter index of each model, by its `id`."""
        models = [*self.model.leaf_models.values(), *self._fallbacks]
        starts = np.cumsum([0, *(1 + len(m.columns) for m in models)]).tolist()
        return dict(zip(map(id, models), starts, strict=False))

    @override
    def iterate_leaf_blocks(
        self, columns: np.ndarray, node_index: int
    ) -> Iterator[DesignBlock]:
        model = self.model
        chain = (
            model.leaf_models[node_index],
            *model.fallback_models.get(node_index, ()),
        )
        for leaf_model, rows, design in iterate_chain_designs(chain, columns):
            start = self._start_indices[id(leaf_model)]
            used_columns = np.array(leaf_model.columns, int)
            x = columns[np.ix_(used_columns, rows)].T
            lower, upper = leaf_model.get_clip_limits()
            yield DesignBlock(
                rows=rows,
                values=design[:, 1:] + leaf_model.means,
                is_active=(lower <= x) & (x <= upper),
                columns=used_columns,
                slopes=leaf_model.slopes,
                intercept_indices=np.array([start]),
                slope_indices=start + 1 + np.arange(len(used_columns)),
            )

    @override
    def list_fallback_covariances(self) -> list[np.ndarray]:
        adjust = self.model.selection_adjustment.adjust_for_selection
        return [adjust(m.compute_uncentered()[1]) for m in self._fallbacks]

    @override
    def has_disjoint_fallbacks(self, node_index: int) -> bool:
        model = self.model
        return isinstance(model, LotusEstimator) and model.has_separate_fallback(
            node_index
        )

    @override
    def is_leaf_specific(self, term: str) -> bool:
        is_pooled = self.model.parameters.algorithm.is_penalized
        return not is_pooled and term not in self.model.encoder.shared_terms
