"""Grow LOTUS trees on aggregated data."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lotustree._jit.array_struct import ArrayStruct
from lotustree.methods.lotus.search.config import SearchConfig
from lotustree.methods.lotus.search.growth_loop import grow_nodes
from lotustree.methods.lotus.search.model_arrays import NodeModels
from lotustree.methods.lotus.search.workspace import ensure_capacity, make_grower
from lotustree.tree.aggregation import AggregatedData
from lotustree.tree.parallel import raise_if_cancelled
from lotustree.tree.structure import Tree

# Compiled code returns after about this many values, so that signals are handled.
_VALUES_PER_CALL = 5_000_000


class GrownTree(NamedTuple):
    """A tree with each node's NODE_STATS_DTYPE record and logistic models."""

    tree: Tree
    node_stats: np.ndarray
    node_models: NodeModels

    def get_required_columns(
        self, node_index: int, config: SearchConfig
    ) -> tuple[int, ...]:
        """Return the columns, besides its regressors, that a node's rows must have."""
        stats = self.node_stats[node_index]
        columns = () if stats["is_relaxed"] else config.required_columns
        return columns + config.completeness_columns * int(stats["uses_complete_rows"])

    def select_subtree(self, tree: Tree, node_indices: np.ndarray) -> GrownTree:
        """Return `tree`, whose nodes have `node_indices` here, with their models."""
        node_stats, node_models = (
            self.node_stats[node_indices],
            self.node_models.select_nodes(node_indices),
        )
        node_stats["model"], node_stats["common_slope_model"] = node_models.first, -1
        return GrownTree(tree, node_stats, node_models)


class TreeSearch:
    """Grows successive trees on different `counts` of one dataset, reusing buffers.

    An `exact` search fits every candidate to convergence. Otherwise candidates are
    eliminated by a heuristic deviance bound, which very rarely changes a split.
    """

    def __init__(
        self,
        sample: AggregatedData,
        config: SearchConfig,
        exact: bool,
        max_row_count: int | None = None,
    ) -> None:
        # `min_leaf` scales with the training weight of a fold.
        self._min_leaf_proportion = config.min_leaf / sample.counts.sum()
        self._config = config
        self.grower = make_grower(sample, config, max_row_count or len(sample.counts))
        is_simple = config.node_model == "simple"
        has_missing = sample.has_missing[: len(sample.regressors)].any()
        self.grower.set_fields(
            is_exact=exact,
            keeps_fallback_models=is_simple
            and not config.algorithm.imputes_missing
            and (has_missing or config.keep_fallback_models),
        )
        is_required = np.zeros(len(sample.columns), bool)
        is_required[list(config.required_columns)] = True
        ensure_capacity(self.grower)
        # A buffer for `counts`, which growth reads first and then overwrites.
        self.count_buffer = self.grower.scratch[: len(sample.counts)]
        zeros = np.zeros(len(sample.y) if self.grower.offset_column >= 0 else 0)
        self._source = ArrayStruct(
            row_count=len(sample.rows),
            columns=sample.columns,
            rows=sample.rows,
            y=sample.y,
            counts=sample.counts,
            offset=zeros if sample.offset is None else sample.offset,
            clusters=np.zeros(0, np.int64)
            if sample.clusters is None
            else sample.clusters,
            sampling_weights=sample.counts
            if sample.sampling_weights is None
            else sample.sampling_weights,
            order=sample.order,
            required=is_required & sample.has_missing,
        )

    def grow_tree(self, counts: np.ndarray, stops_at_tests: bool = False) -> GrownTree:
        """Grow a tree, whose arrays stay valid until the next one is grown.

        With `stops_at_tests`, growth ends at the splits that the tests reject.
        """
        self.grower.set_fields(stops_at_tests=stops_at_tests)
        for _ in self.iterate_growth(
            counts, _VALUES_PER_CALL // self.grower.data_column_count
        ):
            pass
        return self.get_tree()

    def iterate_growth(self, counts: np.ndarray, row_budget: int) -> Iterator[None]:
        """Fit the root, then yield before each batch of about `row_budget` rows."""
        grower = self.grower
        self._source.set_fields(counts=counts)
        grower.state.fill(0)
        grower.state["min_leaf"] = self._min_leaf_proportion * counts.sum()
        grower.state["alpha"] = self._config.alpha
        grower.state["min_gain"] = self._config.min_gain
        grow_nodes(grower, self._source, 0)
        while grower.state[0]["stack_size"]:
            raise_if_cancelled()
            yield
            grow_nodes(grower, self._source, row_budget)
            if grower.state[0]["stack_size"]:
                ensure_capacity(grower)

    def get_tree(self) -> GrownTree:
        """Return the tree in its current state."""
        grower = self.grower
        node_count, level_count, model_count, slope_count, *_ = grower.state[0].item()
        node_stats = grower.node_stats[:node_count]
        if (dispersion := grower.solver.family.dispersion) != 1:
            node_stats = node_stats.copy()
            node_stats["deviance"] *= dispersion
            node_stats["leave_one_out_deviance"] *= dispersion
        return GrownTree(
            Tree(
                grower.nodes[:node_count],
                grower.splits[:node_count],
                grower.levels[:level_count],
            ),
            node_stats,
            NodeModels(
                node_stats["model"].copy(),
                grower.models[:model_count],
                grower.slopes[:slope_count],
            ),
        )
