"""The `selection` and `n_boot` arguments, and estimation from other rows."""

from dataclasses import replace
from typing import Any

import numpy as np

from lotustree.errors import LotusError, warn
from lotustree.formula.encoder import Encoded, Encoder
from lotustree.inference.adjustment import Selection
from lotustree.reporting.document import format_list
from lotustree.reporting.records import PruningPath
from lotustree.results.clusters import ClusterSpec
from lotustree.results.options import check_choice, check_integer
from lotustree.tree.aggregation import AggregatedData
from lotustree.tree.pruning import Subtrees
from lotustree.tree.resampling import HALVES_STREAM, assign_folds, make_generator
from lotustree.tree.routing import route_rows


def check_selection(selection: Any, n_boot: Any) -> int | None:
    """Check both arguments, and return `n_boot`."""
    check_choice("selection", selection, ("auto", "bootstrap", "honest", "ignore"))
    return None if n_boot is None else check_integer("n_boot", n_boot, 2)


def resolve_selection(
    selection: Any, n_boot: int | None, selects_regressors: bool = False
) -> Selection:
    """Replace ``"auto"``. Only the bootstrap allows for the selection of regressors."""
    if selection != "auto":
        return selection
    return "bootstrap" if n_boot or selects_regressors else "conditional"


def split_into_halves(
    sample: AggregatedData, seed: int
) -> tuple[AggregatedData, AggregatedData]:
    """Split `sample` at random into a search half and an estimation half."""
    folds = assign_folds(sample, 2, make_generator(seed, HALVES_STREAM))
    estimation_counts = folds[0].get_training_counts(sample)
    halves = (
        sample.with_counts(sample.counts - estimation_counts),
        sample.with_counts(estimation_counts),
    )
    # A numeric response needs only to exceed its minimum in each half.
    labels = sample.y if sample.family.is_binary else sample.y > sample.y.min()
    has_class = [np.bincount(labels.astype(np.intp), h.counts) > 0 for h in halves]
    if not sample.family.is_binary and all(counted[-1] for counted in has_class):
        return halves
    if (has_class[0] != has_class[1]).any() or has_class[0].sum() < 2:
        raise LotusError(
            'selection="honest" needs every value of the response in both halves of '
            'the data, and one has too few rows. Use selection="auto".'
        )
    return halves


def draw_half_counts(sample: AggregatedData, seed: int) -> np.ndarray:
    """Return the counts of both of `split_into_halves`, by encoded row."""
    counts = np.zeros((2, sample.columns.shape[1]))
    counts[:, sample.rows] = [half.counts for half in split_into_halves(sample, seed)]
    return counts


def resolve_refit_groups(spec: ClusterSpec | None, groups: Any) -> Any:
    """Return the `groups` of a refit, by default the column of the model's clusters."""
    if spec is None:
        if groups is not None:
            raise LotusError("groups needs a model that was fitted with groups.")
        return None
    if groups is None and spec.column is None:
        raise LotusError("The model's groups were an array, so pass groups= too.")
    return spec.column if groups is None else groups


def encode_refit_rows(
    encoder: Encoder,
    data: Any,
    offset: Any = None,
    exposure: Any = None,
    is_weighted: bool = False,
) -> Encoded:
    """Encode `data` as training rows, with the source columns that plots read."""
    encoded = encoder.transform(
        data, response=True, offset=offset, exposure=exposure, keeps_source=True
    )
    if is_weighted and encoded.sampling_weights is None:
        raise LotusError(
            "The model has sampling_weights, but refit cannot read those of data. Fit "
            "it with sampling_weights as the name of a column that data has too."
        )
    return encoded


def check_refit_classes(encoder: Encoder, sample: AggregatedData) -> None:
    """Raise unless `sample` has every class, which a model of all leaves needs."""
    labels = sample.y.astype(np.intp)
    counts = np.bincount(labels, sample.counts, len(encoder.classes))
    if not counts.all():
        raise LotusError(
            f"data has no row in which {encoder.response} is "
            f"{encoder.classes[counts.argmin()]!r}, but refit needs every class. Add "
            "such rows, or use predict."
        )


def remove_empty_branches(
    subtrees: Subtrees, path: PruningPath, sample: AggregatedData
) -> tuple[Subtrees, PruningPath]:
    """Remove the splits that send no row of `sample` to one child, and those below.

    Warns if that changes the subtree that `path` selects.
    """
    tree = subtrees.tree
    leaves = route_rows(tree, sample.columns, sample.rows)
    counts = np.bincount(leaves, sample.counts, len(tree.nodes))
    is_empty, left = tree.sum_over_descendants(counts) == 0, tree.nodes["child"]
    is_removed = is_empty[left] | is_empty[np.where(left, left + 1, 0)]
    if numbers := tree.numbers[
        is_removed & (subtrees.entry_index <= path.chosen)
    ].tolist():
        warn(
            f"The split of node {format_list(list(map(str, numbers)), 6)} sends no "
            "estimation row to one side, so it is removed with the splits below it."
        )
    for node_index, parent in enumerate(tree.nodes["parent"].tolist()[1:], 1):
        is_removed[node_index] |= is_removed[parent]
    entry_index = np.where(is_removed, subtrees.size, subtrees.entry_index)
    subtrees = Subtrees(tree, entry_index, subtrees.size)
    return subtrees, replace(path, n_leaves=subtrees.n_leaves)
