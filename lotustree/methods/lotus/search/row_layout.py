"""Load and permute the working copy of the rows, keeping each node's contiguous."""

from typing import Any

from lotustree._jit.array_struct import ArrayStruct
from lotustree._jit.decorators import jit_internal
from lotustree.methods.lotus.search.workspace import NOMINAL, Grower


@jit_internal
def load_rows(grower: Grower, source: ArrayStruct) -> int:
    """Copy the rows of `source` that have positive counts; return their number."""
    data, row_count = grower.solver.data, 0
    for i in range(source.row_count):
        grower.row_index[i] = -1
        if source.counts[i] > 0:
            grower.row_index[i], grower.row_permutation[row_count] = (
                row_count,
                source.rows[i],
            )
            data[grower.solver.response_column, row_count] = source.y[i]
            data[grower.solver.count_column, row_count] = source.counts[i]
            weight = source.counts[i]
            if grower.weight_column != grower.solver.count_column:
                weight *= source.sampling_weights[i]
            data[grower.weight_column, row_count] = weight
            data[grower.complete_weight_column, row_count] = weight
            if grower.score_tests.cluster_column >= 0:
                data[grower.score_tests.cluster_column, row_count] = source.clusters[i]
            if grower.offset_column >= 0:
                data[grower.offset_column, row_count] = source.offset[i]
            row_count += 1
    for column in range(grower.column_count):
        values, source_values = data[column], source.columns[column]
        for i in range(row_count):
            values[i] = source_values[grower.row_permutation[i]]
        for i in range(row_count if source.required[column] else 0):
            if values[i] != values[i]:
                data[grower.complete_weight_column, i] = 0.0
    for variable_index in range(grower.variable_count):
        order, source_order, kept_count = (
            grower.solver.order[variable_index],
            source.order[variable_index],
            0,
        )
        for i in range(source.row_count):
            order[kept_count] = grower.row_index[source_order[i]]
            kept_count += order[kept_count] >= 0
        order[kept_count] = 0
    return row_count


@jit_internal
def reset_row_permutation(grower: Grower, lo: int, hi: int) -> None:
    """Reset `row_index` for rows lo:hi, and flag the columns that need permuting."""
    for i in range(lo, hi):
        grower.row_index[i] = i
    for column in range(grower.data_column_count):
        grower.needs_permutation[column] = (
            not grower.node_regressor_count <= column < grower.regressor_count
        )
    for variable_index in range(grower.variable_count):
        column, order = (
            grower.variables[variable_index].column,
            grower.solver.order[variable_index],
        )
        grower.needs_permutation[column] = (
            grower.solver.data[column, order[lo]]
            != grower.solver.data[column, order[hi - 1]]
        )


@jit_internal
def permute_rows(grower: Grower, lo: int, hi: int) -> None:
    """Reorder rows lo:hi by `row_permutation`, whose indices are those of `order`."""
    row_permutation, row_index, scratch = (
        grower.row_permutation,
        grower.row_index,
        grower.scratch,
    )
    for i in range(lo, hi):
        row = row_permutation[i]
        row_permutation[i], row_index[row] = row_index[row], i
    for column in range(grower.data_column_count):
        if grower.needs_permutation[column]:
            values = grower.solver.data[column]
            for i in range(lo, hi):
                scratch[i] = values[row_permutation[i]]
            for i in range(lo, hi):
                values[i] = scratch[i]


@jit_internal
def move_missing_rows_left(
    grower: Grower, lo: int, middle: int, observed_stop: int, hi: int
) -> None:
    """Move the rows observed_stop:hi so that they begin at index `middle`."""
    for row in range(lo, hi):
        i = grower.row_index[row]
        if i >= middle:
            i += middle - observed_stop if i >= observed_stop else hi - observed_stop
        grower.row_permutation[i] = row
    permute_rows(grower, lo, hi)


@jit_internal
def partition_sort_orders(grower: Grower, lo: int, middle: int, hi: int) -> None:
    """Stably partition each variable's sort order at `middle`, with new row indices."""
    row_index, right_rows = grower.row_index, grower.row_permutation
    for variable_index in range(grower.variable_count):
        if not grower.needs_permutation[grower.variables[variable_index].column]:
            continue
        order, left, right = grower.solver.order[variable_index], lo, middle
        for i in range(lo, hi):
            # Writing to both sides is faster than an unpredictable branch.
            row = order[left] = right_rows[right] = row_index[order[i]]
            left += row < middle
            right += row >= middle
        for i in range(middle, hi):
            order[i] = right_rows[i]


@jit_internal
def sort_node_rows(grower: Grower, variable_index: int, lo: int, hi: int) -> None:
    """Fill `row_permutation` with rows lo:hi, by value or by level score."""
    variable, groups, order = (
        grower.variables[variable_index],
        grower.groups,
        grower.solver.order[variable_index],
    )
    if variable.kind == NOMINAL:
        _sort_groups(
            groups,
            variable.first_group,
            variable.group_count,
            grower.variables[grower.variable_count].first_group,
        )
        for k in range(
            variable.first_group, variable.first_group + variable.group_count
        ):
            for j in range(groups[k].lo, groups[k].hi):
                grower.row_permutation[lo] = order[j]
                lo += 1
    for i in range(lo, hi):
        grower.row_permutation[i] = order[i]


@jit_internal
def _sort_groups(groups: Any, first: int, count: int, swap_index: int) -> None:
    """Shell-sort `count` groups from `first` by score / information, then by level.

    ``groups[swap_index]`` is temporary storage.
    """
    for k in range(first, first + count):
        has_information = groups[k].information > 0
        groups[k].step = (
            groups[k].score / groups[k].information if has_information else 0.0
        )
    current, stride = groups[swap_index], count
    while stride > 1:
        stride = (stride + 1) // 3
        for k in range(first + stride, first + count):
            groups[swap_index] = groups[k]
            while k - stride >= first:
                other = groups[k - stride]
                if other.step < current.step or (
                    other.step == current.step and other.lo < current.lo
                ):
                    break
                groups[k] = other
                k -= stride
            groups[k] = current
