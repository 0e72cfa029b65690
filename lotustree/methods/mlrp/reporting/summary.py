"""The MLRP-specific sections of a summary."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from lotustree.inference.intervals import UncertainEstimates
from lotustree.methods.mlrp.reporting.records import MlrpDescription
from lotustree.reporting.conditions import format_label
from lotustree.reporting.document import (
    Block,
    Paragraph,
    Row,
    Table,
    format_list,
    truncate_text,
)
from lotustree.reporting.numbers import format_count, format_number, format_quantity
from lotustree.reporting.records import PruningPath
from lotustree.reporting.selection import get_unsplit_deviance
from lotustree.reporting.separation import (
    describe_separated_intervals,
    format_separating_terms,
)
from lotustree.reporting.summary import (
    SummarySections,
    make_coefficient_table,
    make_pruning_table,
)
from lotustree.reporting.text_tree import (
    make_tree_table,
    select_largest_indices,
    select_visible_nodes,
)
from lotustree.results.imputation import IMPUTED_SLOPES_CAUTION

# Limits that keep the summary to about one page unless detail=True.
_MAX_LEAVES, _MAX_CLASSES_PER_NODE, _MAX_DIMENSIONS = 8, 4, 5
_MAX_INTERCEPT_COLUMNS, _MAX_SLOPES, _MAX_PRUNING_ROWS = 8, 20, 8


def make_summary_sections(
    model: MlrpDescription,
    path: PruningPath,
    coefficients: UncertainEstimates,
    separating_terms: Sequence[str],
    detail: bool,
    alpha: float,
) -> SummarySections:
    """Describe the method, the tree, the points, the coefficients and the AIC path.

    `coefficients` are shaped as `model.coefficients`, and have any profiles.
    """
    max_leaves = None if detail else _MAX_LEAVES
    node_indices = sorted(select_visible_nodes(model.description, max_leaves)[0])
    estimates = [
        _make_point_table(model, node_indices, detail),
        *_make_intercept_tables(model, detail),
        *_make_profile_tables(model, coefficients, detail, alpha),
        *_make_slope_tables(model, coefficients, detail, alpha),
        Paragraph(
            model.selection_note
            if path.chosen
            else "With no split, this is one model for all rows."
        ),
    ]
    if not detail and len(path.n_leaves) > 1:
        estimates.append(make_pruning_table(path, _MAX_PRUNING_ROWS))
    return SummarySections(
        title="MLRP: multinomial logistic regression with recursive partitioning",
        method=_describe_method(model, path),
        tree=_make_node_table(model, max_leaves),
        estimates=estimates,
        unsplit_deviance=get_unsplit_deviance(model.parameters.selection, path),
        drops_incomplete_rows=model.parameters.missing == "drop",
        diagnostics=[
            *_check_separation(model, coefficients, separating_terms),
            *_collect_diagnostics(model, path),
        ],
    )


def format_class_lines(
    model: MlrpDescription,
    node_index: int,
    max_lines: int | None = _MAX_CLASSES_PER_NODE,
    label_width: int = 14,
) -> list[str]:
    """Format a node's most probable classes, each with its count and probability."""
    probabilities = model.estimates.class_probabilities[node_index]
    counts = model.description.node_counts.class_counts[node_index]
    order = np.argsort(-probabilities, kind="stable")
    classes = [k for k in order if counts[k] or probabilities[k] > 0.1]
    labels = [truncate_text(label, label_width) for label in model.labels]
    labels = labels if len(set(labels)) == len(labels) else model.labels
    lines = [
        f"{labels[k]}: {_format_class_cell(model, node_index, [k])}" for k in classes
    ]
    if max_lines and len(lines) > max_lines:
        others = classes[max_lines - 1 :]
        cell = _format_class_cell(model, node_index, others)
        lines[max_lines - 1 :] = [f"{len(others)} more: {cell}"]
    return lines


def _format_class_cell(
    model: MlrpDescription, node_index: int, class_indices: list[int]
) -> str:
    """Format the total count and probability of `class_indices` in a node."""
    counts = model.description.node_counts.class_counts[node_index, class_indices]
    probabilities = model.estimates.class_probabilities[node_index, class_indices]
    return f"{format_count(counts.sum())} ({probabilities.sum():.2f})"


def _describe_method(
    model: MlrpDescription, path: PruningPath
) -> list[tuple[str, str]]:
    parameters = model.parameters
    method = (
        f"{format_quantity(parameters.dimensions, 'dimension')}, class points "
        f"{'estimated' if parameters.reduced else 'fixed'}; "
        f"reference {model.labels[0]}; min_leaf={parameters.min_leaf}; "
        f"smoothing={parameters.smoothing:g}"
    )
    aic = (
        f"{path.get_columns()['aic'][path.chosen]:,.2f}, before smoothing; a split "
        f"counts as {format_quantity(parameters.dimensions, 'parameter')}"
    )
    if parameters.split_penalty is None:
        aic += " plus the log of the number of candidates"
    elif parameters.split_penalty:
        aic += f" plus {parameters.split_penalty:g}"
    entries = [("Method", method), ("AIC", aic)]
    if model.has_imputation:
        missing = "missing covariates are imputed by regression"
        if model.uses_complete_rows:
            missing += (
                " for the search and prediction, and the coefficients and points are "
                "those of the complete rows"
            )
        entries.append(("Missing", missing))
    return entries


def _make_node_table(model: MlrpDescription, max_leaves: int | None) -> Table:
    """Tabulate the tree, with the classes as columns if they fit, else as remarks."""
    description, labels = model.description, model.labels
    node_count, is_reduced = len(description.tree.nodes), model.parameters.reduced
    probability = "mean probability" if model.covariates else "probability"
    note = f"Each class shows its row count (and {probability})."
    if node_count > 1 and (model.covariates or is_reduced):
        shared = "class points" if is_reduced else "slopes"
        note += f" Internal nodes' deviances use the full tree's {shared}."
    columns = {}
    if len(labels) <= 3 and max(map(len, labels)) <= 12:
        visible = set(select_visible_nodes(description, max_leaves)[0])
        for k, label in enumerate(labels):
            columns[label] = [
                _format_class_cell(model, index, [k]) if index in visible else ""
                for index in range(node_count)
            ]

    def format_remark(node_index: int) -> str:
        if columns:
            return ""
        max_lines = max_leaves and _MAX_CLASSES_PER_NODE
        return ", ".join(format_class_lines(model, node_index, max_lines, 40))

    return make_tree_table(
        description,
        model.estimates.deviance,
        remark=format_remark,
        columns=columns,
        note=note,
        max_leaves=max_leaves,
    )


def _make_point_table(
    model: MlrpDescription, node_indices: Sequence[int], detail: bool
) -> Table:
    node_points, _, class_points = model.estimates.space
    dimension_count, tree = class_points.shape[1], model.description.tree
    column_count = dimension_count if detail else min(dimension_count, _MAX_DIMENSIONS)
    max_classes = 12 if column_count == dimension_count else column_count + 1
    labels = model.labels[: None if detail else max_classes]
    points = [(f"class {label}", class_points[k]) for k, label in enumerate(labels)]
    points += [
        (f"node {tree.numbers[i]}{' *' if tree.is_leaf[i] else ''}", node_points[i])
        for i in node_indices
    ]
    rows = [
        Row([name, *(f"{round(x, 3) + 0.0:.3f}" for x in point[:column_count])])
        for name, point in points
    ]
    note = (
        "A class's probability is proportional to exp(-squared distance) to its point."
    )
    if model.covariates:
        note += " Node points are evaluated at the overall covariate means."
    if (
        len(rows) < len(node_points) + len(class_points)
        or column_count < dimension_count
    ):
        note += " class_points and node_points have all coordinates."
    header = ["", *(f"dim {m + 1}" for m in range(column_count))]
    return Table("Points", header, rows, note)


def _make_intercept_tables(model: MlrpDescription, detail: bool) -> list[Block]:
    tree = model.description.tree
    leaf_numbers = tree.numbers[tree.is_leaf]
    if len(leaf_numbers) == 1:
        return []
    labels = model.labels[1:][: None if detail else _MAX_INTERCEPT_COLUMNS]
    row_counts = model.description.node_counts.class_counts[tree.is_leaf].sum(axis=1)
    estimates, standard_errors = model.coefficients, model.estimates.standard_errors
    rows = []
    for i in select_largest_indices(row_counts, None if detail else _MAX_LEAVES):
        cells = [
            f"{format_number(estimates[i, k], 2)} "
            f"({format_number(standard_errors[i, k], 2)})"
            for k in range(len(labels))
        ]
        rows.append(Row([f"node {leaf_numbers[i]}", *cells]))
    note = ""
    if len(rows) < len(leaf_numbers) or len(labels) < len(model.labels) - 1:
        note = "params and bse have every leaf and class."
    title = f"Intercepts: log-odds against {model.labels[0]} (std err)"
    return [Table(title, ["", *labels], rows, note)]


def _make_profile_tables(
    model: MlrpDescription, coefficients: UncertainEstimates, detail: bool, alpha: float
) -> list[Table]:
    """Tabulate the leaves' intercepts whose standard errors give no valid interval."""
    tree = model.description.tree
    numbers = tree.numbers[tree.is_leaf]
    leaves, columns = np.nonzero(coefficients[: len(numbers)].profile_mask)
    if not detail or len(numbers) == 1 or not len(leaves):
        return []
    names = [
        f"node {numbers[leaf]}: {model.labels[column + 1]}"
        for leaf, column in zip(leaves, columns, strict=True)
    ]
    title = f"Profiled intercepts: log-odds against {model.labels[0]}"
    estimates = coefficients[leaves, columns]
    return [make_coefficient_table(title, names, estimates, alpha, ratio_heading="")]


def _make_slope_tables(
    model: MlrpDescription, coefficients: UncertainEstimates, detail: bool, alpha: float
) -> list[Table]:
    """Tabulate each class's slopes, and its intercept if the tree has no split."""
    is_unsplit = len(model.description.tree.nodes) == 1
    terms = ["Intercept"] * is_unsplit + list(model.covariates)
    if not terms:
        return []
    estimates = coefficients[-len(terms) :]
    reference, *labels = model.labels
    if not model.covariates:
        title = f"Log-odds against {reference}"
        return [
            make_coefficient_table(title, labels, estimates[0], alpha, ratio_heading="")
        ]
    if not detail:
        terms = terms[:_MAX_SLOPES]
        labels = labels[: 2 * _MAX_SLOPES // (len(terms) + 3)]
    tables = [
        make_coefficient_table(
            f"Log-odds of {label} against {reference}",
            terms,
            estimates[: len(terms), k],
            alpha,
        )
        for k, label in enumerate(labels)
    ]
    if len(tables) * len(terms) < estimates.values.size:
        note = "summary(detail=True) has all coefficients."
        tables[-1] = replace(tables[-1], note=note)
    return tables


def _check_separation(
    model: MlrpDescription, coefficients: UncertainEstimates, terms: Sequence[str]
) -> Iterator[str]:
    has_profile = coefficients.profile_mask
    if model.estimates.is_separated:
        yield (
            f"Some classes are separated by {format_separating_terms(terms)}, so the "
            "slopes have no finite maximum-likelihood estimates. They are regularised "
            "by a weak normal prior. "
            + describe_separated_intervals(has_profile[-1].any())
        )
    if not model.parameters.reduced:
        yield from _check_zero_counts(model, bool(has_profile.any()))


def _collect_diagnostics(model: MlrpDescription, path: PruningPath) -> Iterator[str]:
    if model.has_imputation and not model.uses_complete_rows:
        yield IMPUTED_SLOPES_CAUTION
    class_counts = model.description.node_counts.class_counts[0]
    if rare_labels := [model.labels[k] for k in np.flatnonzero(class_counts < 5)]:
        yield f"There are fewer than five rows of {format_list(rare_labels, 6)}."
    penalty = model.parameters.split_penalty
    if path.chosen and penalty is not None and penalty < 2:
        yield (
            f"split_penalty={penalty:g} makes little or no adjustment for split "
            "selection, so the tree may overfit."
        )
    if model.dropped_covariates:
        names = format_list(list(map(format_label, model.dropped_covariates)), 6)
        yield f"Covariates dropped as constant or aliased: {names}."


def _check_zero_counts(model: MlrpDescription, has_profiles: bool) -> Iterator[str]:
    """Yield a diagnostic if some leaf has no rows of some class."""
    tree = model.description.tree
    is_zero = model.description.node_counts.class_counts[tree.is_leaf] == 0
    numbers = [str(n) for n in tree.numbers[tree.is_leaf][is_zero.any(axis=1)]]
    if not numbers:
        return
    noun, verb = ("Leaves", "have") if len(numbers) > 1 else ("Leaf", "has")
    message = f"{noun} {format_list(numbers, 6)} {verb} no rows of some class. "
    message += "The log-odds that involve it "
    if model.parameters.smoothing:
        message += "come from the smoothing, not from the data."
    else:
        message += "have no finite estimate, so their magnitudes are arbitrary."
    if has_profiles:
        message += " Their pvalues and conf_int() use the profile penalised likelihood."
    zero_counts = is_zero.sum(axis=0)
    if zero_counts[0] > zero_counts.min() == 0:
        label = model.labels[zero_counts.argmin()]
        message += f" {label} occurs in every leaf, so it is a better reference."
    yield message
