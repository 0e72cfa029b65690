"""The interface through which resampling repeats a method's model selection."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from lotustree.tree.aggregation import AggregatedData
from lotustree.tree.parallel import ParallelConfig, is_small
from lotustree.tree.resampling import (
    BOOTSTRAP_STREAM,
    draw_bootstrap_counts,
    make_generator,
)
from lotustree.tree.structure import Tree

# A job runs replicates until it has read about this many values.
_VALUES_PER_JOB, _MAX_REPLICATES_PER_JOB = 100_000, 25
# A bootstrap sample has twice the sampling variance about the population. That doubles
# the split statistics and favours variables with many levels, so its rows get this
# weight in the search.
BOOTSTRAP_WEIGHT = 0.5


class Regrower(Protocol):
    """Grows trees on different `counts` of the distinct rows of `sample`."""

    sample: AggregatedData
    seed: int

    def grow_selected_tree(self, counts: np.ndarray, weight: float) -> Tree:
        """Grow a tree on `weight` times `counts`, and size it as the reported one."""

    def compute_errors(
        self, counts: np.ndarray, leaf_count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Grow at most `leaf_count` leaves on `BOOTSTRAP_WEIGHT` times `counts`.

        Returns the leaves' estimates from `counts` less those from `sample` in the
        same regions, and the variances of the former.
        """


class Procedure(Protocol):
    """A picklable description of the model selection that produced a tree."""

    @property
    def selects_regressors(self) -> bool:
        """Whether even a tree of one leaf involves model selection."""

    @property
    def is_sized_by_threshold(self) -> bool:
        """Whether a split must pass a threshold that a lower weight makes stricter."""

    def limit_depth(self, max_depth: int) -> Procedure:
        """Return a copy whose trees are no deeper than `max_depth`."""

    def make_regrower(self, sample: AggregatedData) -> Regrower:
        """Allocate a regrower, which one job uses for all of its replicates."""


def draw_replicate_counts(regrower: Regrower, replicate_index: int) -> np.ndarray:
    """Return the counts of a bootstrap sample, determined by the seed and index."""
    generator = make_generator(regrower.seed, BOOTSTRAP_STREAM, replicate_index)
    return draw_bootstrap_counts(regrower.sample, generator)


def select_strongest_splits(
    tree: Tree, links: np.ndarray, leaf_count: int
) -> np.ndarray:
    """Return a mask of the `leaf_count` - 1 splits with the greatest weakest links."""
    # The links within a branch can tie; the shallower split then comes first.
    strongest = np.lexsort((tree.nodes["depth"], -links, tree.is_leaf))[
        : leaf_count - 1
    ]
    return np.isin(np.arange(len(links)), strongest) & ~tree.is_leaf


def run_replicates[T](
    task: Callable[..., T],
    indices: range,
    sample: AggregatedData,
    procedure: Procedure,
    *arguments: Any,
    workers: ParallelConfig,
    label: str,
) -> list[T]:
    """Return ``task(regrower, index, *arguments)`` for each of `indices`."""
    value_count = max(len(sample.rows) * len(sample.columns), 1)
    step = int(np.clip(_VALUES_PER_JOB // value_count, 1, _MAX_REPLICATES_PER_JOB))
    jobs = [indices[start : start + step] for start in range(0, len(indices), step)]
    job_arguments = task, sample, procedure, *arguments
    job_results = workers.map_tasks(
        _run_job, jobs, *job_arguments, label=label, small=is_small(sample)
    )
    return [result for results in job_results for result in results]


def _run_job[T](
    indices: range,
    task: Callable[..., T],
    sample: AggregatedData,
    procedure: Procedure,
    *arguments: Any,
) -> list[T]:
    regrower = procedure.make_regrower(sample)
    return [task(regrower, index, *arguments) for index in indices]
