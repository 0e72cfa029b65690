"""The summary sections that are specific to LOTUS."""

import numpy as np

from lotustree.inference.adjustment import ADJUSTED_SELECTIONS
from lotustree.methods.lotus.diagnostics import collect_diagnostics
from lotustree.methods.lotus.focus_terms import format_focus, format_focus_effect
from lotustree.methods.lotus.leaf_model import LeafModel
from lotustree.methods.lotus.record import FittedLotusModel, SplitTests
from lotustree.reporting.conditions import (
    format_full_set,
    format_label,
    format_rule,
    format_truncated_set,
    get_node_conditions,
)
from lotustree.reporting.document import (
    Block,
    Paragraph,
    Row,
    Table,
    format_list,
    truncate_middle,
)
from lotustree.reporting.numbers import (
    format_count,
    format_deviance,
    format_log_pvalue,
    format_quantity,
)
from lotustree.reporting.records import TreeDescription
from lotustree.reporting.selection import describe_selection
from lotustree.reporting.summary import (
    SummarySections,
    format_leaf_list,
    make_coefficient_table,
)
from lotustree.reporting.text_tree import (
    make_tree_table,
    select_largest_leaves,
    select_visible_nodes,
)

# Without `detail`, a summary shows every leaf of a small tree. Of a large tree it
# shows the top and the largest leaf. The slope limits are totals over those leaves.
_SMALL_TREE_MAX_LEAVES, _SMALL_TREE_MAX_SLOPES = 10, 80
_LARGE_TREE_MAX_LEAVES, _LARGE_TREE_MAX_SLOPES = 4, 10

_NODE_MODELS = {
    "multiple": "LOTUS(M), with every regressor in each leaf's model",
    "simple": "LOTUS(S), with the best single regressor in each leaf's model",
    "stepwise": "LOTUS, with each leaf's regressors chosen stepwise by AIC",
}
_COVARIANCES = {
    "nonrobust": "nonrobust",
    "HC0": "HC0 (robust)",
    "HC3": "HC3 (robust to overdispersion and unequal variances)",
    "survey": "design-based, for independent rows with sampling weights",
    "cluster": "cluster (robust to correlation within groups)",
}


def make_summary_sections(
    model: FittedLotusModel, detail: bool, alpha: float
) -> SummarySections:
    """Describe the method, the splits, the leaf models and the diagnostics."""
    description = model.description
    shows_all = detail or model.leaf_count <= _SMALL_TREE_MAX_LEAVES
    max_leaves, max_slopes = _LARGE_TREE_MAX_LEAVES, _LARGE_TREE_MAX_SLOPES
    if shows_all:
        max_leaves, max_slopes = _SMALL_TREE_MAX_LEAVES, _SMALL_TREE_MAX_SLOPES
    leaf_limit = None if detail else max_leaves
    visible_nodes, expanded_nodes = select_visible_nodes(description, leaf_limit)
    internal_nodes = [index for index in visible_nodes if index in expanded_nodes]
    leaves = select_largest_leaves(description, None if shows_all else 1)
    slope_limit = None if detail else max_slopes // len(leaves)
    note = "A node's deviance is that of its own model." if expanded_nodes else ""
    return SummarySections(
        f"LOTUS {model.family_terms.model} regression tree",
        _describe_method(model),
        make_tree_table(
            description, model.node_deviance, note=note, max_leaves=leaf_limit
        ),
        [
            *_make_split_table(model, internal_nodes),
            *_make_leaf_tables(model, leaves, slope_limit, alpha),
            Paragraph(
                _describe_intervals(model) + _describe_omitted_leaves(model, leaves)
            ),
        ],
        collect_diagnostics(model),
        _make_test_tables(model.split_tests, description) if detail else (),
        unsplit_deviance=model.node_deviance[0],
        drops_incomplete_rows=model.parameters.missing == "drop",
    )


def _describe_method(model: FittedLotusModel) -> list[tuple[str, str]]:
    parameters, encoder = model.parameters, model.encoder
    method = f"{_NODE_MODELS[parameters.node_model]}; min_leaf={parameters.min_leaf}"
    if model.tree.nodes["depth"].max() == parameters.max_depth:
        method += f"; max_depth={parameters.max_depth}"
    if parameters.algorithm.is_penalized:
        method += f'; preset="{parameters.preset}", so the estimates are shrunk'
    if parameters.algorithm.split_selector == "chi_square":
        method += f'; preset="{parameters.preset}"'
    entries = [("Method", method)]
    if encoder.family.name != "logit":
        alpha = f"; alpha={encoder.family.alpha:g}" * bool(encoder.family.alpha)
        entries.insert(0, ("Family", model.family_terms.distribution + alpha))
    if encoder.shared_terms:
        terms = format_list([*map(format_label, encoder.shared_terms)], 6)
        entries.append(("Shared", f"{terms}: one joint fit for all leaves"))
    if parameters.alpha is not None:
        levels = f"alpha={parameters.alpha:g}, min_gain={parameters.min_gain:g}"
        entries.append(("Splits", f"by maximally selected score tests; {levels}"))
    if parameters.focus is not None:
        focus = "it is in every node model, and only a change in its slope can split"
        if len(parameters.focus) > 1:
            focus = "in every node model; only a change in their slopes can split"
        entries.append(("Focus", f"{format_focus(parameters.focus)}: {focus}"))
    if encoder.freq_weights is not None:
        entries.append(
            ("Weights", f"{format_label(encoder.freq_weights)}, as counts of rows")
        )
    if encoder.design_spec.has_offset:
        entries.append(
            ("Offset", format_label(encoder.design_spec.offset or "given as an array"))
        )
    if encoder.design_spec.has_exposure:
        exposure = encoder.design_spec.exposure or "given as an array"
        entries.append(("Exposure", format_label(exposure)))
    if model.node_counts.is_weighted:
        weights = format_label(encoder.sampling_weights or "given as an array")
        entries.append(("Sampling weights", f"{weights}; counts are unweighted"))
    if model.node_counts.incomplete_row_count or parameters.missing == "drop":
        entries.append(("Missing", _describe_missing_strategy(model)))
    if parameters.clusters is not None:
        return [*entries, ("Covariance", parameters.clusters.describe_covariance())]
    return [*entries, ("Covariance", _COVARIANCES[parameters.cov_type])]


def _describe_missing_strategy(model: FittedLotusModel) -> str:
    parameters = model.parameters
    if parameters.missing == "drop":
        return 'rows that lack a regressor are left out (missing="drop")'
    if model.encoder.design_spec.imputation is not None:
        return _describe_imputation(model)
    if parameters.missing == "regression":
        return (
            "no regressor needed imputation; the tree has the branch of missing values"
        )
    if parameters.algorithm.imputes_missing:
        return (
            "a missing regressor is mean-imputed, and each split learns a branch "
            "for missing values"
        )
    replacement = "imputed by its mean in the leaf"
    if parameters.node_model == "simple":
        replacement = "replaced by the next best"
    return (
        "node models are fitted to complete cases; in prediction a missing regressor "
        f"is {replacement}"
    )


def _describe_imputation(model: FittedLotusModel) -> str:
    """State which rows gave the estimates and the split tests."""
    text = "regressors are imputed by linear regression"
    has_second_model = [m.required_column >= 0 for m in model.leaf_models.values()]
    if not any(has_second_model):
        return f"{text}, and the estimates are from all rows"
    location = ""
    if not all(has_second_model):
        numbers = model.tree.numbers[list(model.leaf_models)][has_second_model]
        location = f" in {format_leaf_list(numbers)}"
    text += (
        f"; the estimates{location} are from complete cases (nobs_fit), and a second "
        "model predicts the incomplete rows"
    )
    if model.parameters.searches_complete_rows:
        text += "; the split tests use complete rows, since imputed rows biased them"
    return text


# The split tests.


def _get_pvalue_columns(tests: SplitTests, shows_all: bool) -> dict[str, np.ndarray]:
    """Return log p-values by heading. One suffices if it also chose the split."""
    if shows_all or tests.selection_log_p is None:
        columns = {"pvalue": tests.log_p, "pvalue_lack_of_fit": tests.lack_of_fit}
        return {**columns, "pvalue_adj": tests.adjusted_log_p}
    return {"pvalue_adj": tests.selection_log_p}


def _format_test_cells(
    tests: SplitTests, pvalue_columns: dict[str, np.ndarray], index: tuple[int, int]
) -> list[str]:
    """Format the test at `index`, which is a node's and a variable's."""
    if not tests.df[index]:
        return [""] * (2 + len(pvalue_columns))
    pvalues = [format_log_pvalue(log_p[index]) for log_p in pvalue_columns.values()]
    return [f"{tests.statistic[index]:,.2f}", str(tests.df[index]), *pvalues]


def _rank_variables(tests: SplitTests, node_index: int) -> list[int]:
    """Return the variables that a node could test, the most significant first."""
    log_p = tests.log_p[node_index]
    first_key = (
        log_p if tests.selection_log_p is None else tests.selection_log_p[node_index]
    )
    order = np.lexsort((log_p, first_key))
    return order[tests.df[node_index, order] > 0].tolist()


def _make_split_table(
    model: FittedLotusModel, internal_nodes: list[int]
) -> list[Block]:
    """Tabulate the test behind each split, or the root's best if there is none."""
    description, tests, parameters = (
        model.description,
        model.split_tests,
        model.parameters,
    )
    names = [format_label(variable.name) for variable in description.variables]
    rows, has_skipped_variable = [], False
    pvalue_columns = _get_pvalue_columns(tests, shows_all=False)
    for node_index in internal_nodes or [0]:
        if model.fixed_split_mask[node_index]:
            name = format_label(description.get_split_variable(node_index).name)
            label = f"{description.tree.numbers[node_index]}) {name}"
            remark = "fixed in advance; test_homogeneity() compares the leaves"
            rows.append(Row([label, *[""] * (3 + len(pvalue_columns))], remark=remark))
            continue
        if not (ranked := _rank_variables(tests, node_index)):
            return []
        variable_index = (
            description.variables.index(description.get_split_variable(node_index))
            if internal_nodes
            else ranked[0]
        )
        has_skipped_variable |= variable_index != ranked[0]
        log_p = next(iter(pvalue_columns.values()))[node_index]
        runner_up = [
            f"{truncate_middle(names[index], 40)} ({format_log_pvalue(log_p[index])})"
            for index in ranked
            if index != variable_index
        ]
        label = f"{description.tree.numbers[node_index]}) {names[variable_index]}"
        cells = _format_test_cells(tests, pvalue_columns, (node_index, variable_index))
        remark = model.node_fits.split_notes.get(node_index, "")
        rows.append(Row([label, *cells, next(iter(runner_up), "")], remark=remark))
    hypothesis = "whether the node's model differs along the variable"
    if parameters.focus is not None:
        hypothesis = (
            f"whether the {format_focus_effect(parameters.focus)} differs along "
            "the variable"
        )
    if tests.selection_log_p is not None:
        note = f"pvalue_adj tests {hypothesis}. "
        note += "It is adjusted for the search over cuts and variables."
    elif np.array_equal(tests.log_p, tests.lack_of_fit, equal_nan=True):
        note = (
            f"The score test of {hypothesis} ranks the variables. Quote pvalue_adj, "
            "which is adjusted for their number."
        )
    else:
        note = (
            "chi2 and pvalue only rank the variables. Quote pvalue_lack_of_fit, which "
            f"tests {hypothesis}, or pvalue_adj, which is adjusted for the number of "
            "variables."
        )
    if internal_nodes[1:]:
        note += " Below the root, no p-value is adjusted for the splits above it."
    if has_skipped_variable:
        note += " A runner-up with a smaller pvalue had no suitable split."
    if parameters.selection == "refit":
        note += " These tests are of the rows on which the tree was grown."
    title = "Splits" if internal_nodes else "No split; the leading variable at the root"
    table = Table(
        title,
        ["node) variable", "chi2", "df", *pvalue_columns, "runner-up"],
        rows,
        note,
    )
    if table.fits_page_width():
        return [table]
    for index, row in enumerate(rows):
        remarks = row.remark, row.cells[-1] and f"runner-up {row.cells[-1]}"
        rows[index] = Row(row.cells[:-1], remark="; ".join(filter(None, remarks)))
    return [Table(title, table.header[:-1], rows, note)]


def _make_test_tables(tests: SplitTests, description: TreeDescription) -> list[Block]:
    blocks: list[Block] = []
    pvalue_columns = _get_pvalue_columns(tests, shows_all=True)
    for node_index in select_visible_nodes(description, None)[0]:
        chosen = (
            None
            if description.tree.is_leaf[node_index]
            else description.get_split_variable(node_index)
        )
        rows = []
        for variable_index in _rank_variables(tests, node_index):
            variable = description.variables[variable_index]
            label = format_label(variable.name) + " (chosen)" * (variable is chosen)
            cells = _format_test_cells(
                tests, pvalue_columns, (node_index, variable_index)
            )
            rows.append(Row([label, *cells]))
        if rows:
            title = f"Split tests at node {description.tree.numbers[node_index]}"
            title += " (a leaf)" * (chosen is None)
            blocks.append(
                Table(title, ["variable", "chi2", "df", *pvalue_columns], rows)
            )
    return blocks


# The estimates.


def _make_leaf_tables(
    model: FittedLotusModel, leaves: list[int], max_slopes: int | None, alpha: float
) -> list[Table]:
    """Tabulate the models of `leaves`, each with at most `max_slopes` slopes."""
    conditions, fits = get_node_conditions(model.description), model.node_fits
    format_set = format_full_set if max_slopes is None else format_truncated_set
    estimates = model.profiled_estimates
    nodes = model.coefficient_index.get_level_values("node")
    tables = []
    for node_index in leaves:
        leaf_model = model.leaf_models[node_index]
        is_in_leaf = nodes == model.tree.numbers[node_index]
        terms = ["Intercept", *model.get_slopes(node_index)]
        term_indices = _select_terms(
            leaf_model, terms, model.parameters.focus, max_slopes
        )
        nobs = model.node_counts.class_counts[node_index].sum()
        note = f"nobs = {format_count(nobs)}"
        note += f", nobs_fit = {format_count(fits.nobs[node_index])}"
        note += f", deviance_fit = {format_deviance(fits.deviance[node_index])}"
        note += f". Note: {model.node_notes[node_index]}."
        if omitted_count := len(terms) - len(term_indices):
            quantity = format_quantity(omitted_count, "slope")
            note += f" Not shown: the {quantity} of smallest |z|."
        rule = format_rule(conditions[node_index], format_set)
        title = f"Node {model.tree.numbers[node_index]}: {rule}"
        names = [terms[index] for index in term_indices]
        rows = np.flatnonzero(is_in_leaf)[term_indices]
        tables.append(
            make_coefficient_table(
                title, names, estimates[rows], alpha, note, model.family_terms.ratio
            )
        )
    return tables


def _select_terms(
    leaf_model: LeafModel,
    terms: list[str],
    focus: tuple[str, ...] | None,
    max_slopes: int | None,
) -> list[int]:
    """Select the intercept, the focus and the other slopes of greatest |z|."""
    with np.errstate(all="ignore"):
        squared_z = leaf_model.slopes**2 / leaf_model.covariance.diagonal()[1:]
    squared_z = squared_z[: len(terms) - 1]
    squared_z[[term in (focus or ()) for term in terms[1:]]] = np.inf
    return [
        0,
        *(np.sort(np.argsort(-squared_z, kind="stable")[:max_slopes]) + 1).tolist(),
    ]


def _describe_intervals(model: FittedLotusModel) -> str:
    """Describe how the standard errors are adjusted for model selection."""
    parameters = model.parameters
    text = describe_selection(
        parameters.selection,
        model.selection_adjustment,
        model.standard_errors,
        model.unadjusted_standard_errors,
    )
    if parameters.fixed_nodes and parameters.selection in ADJUSTED_SELECTIONS:
        is_searched = len(parameters.fixed_nodes) < model.leaf_count - 1
        is_adjusted = is_searched or model.selection_adjustment.replicates
        text = f"{text} " * bool(is_adjusted) + "A fixed split needs no adjustment."
    if parameters.algorithm.is_penalized:
        text += (
            " The root's slopes are shrunk toward 0, and each node's estimates toward "
            "its parent's; glm(node) gives the unshrunk fit. The standard errors are "
            "posterior ones"
        )
        if parameters.selection in ADJUSTED_SELECTIONS:
            text += ", and are widened further by the estimated shrinkage bias"
        text += "."
        if parameters.algorithm.clip_regressors:
            text += " In prediction a regressor is clipped to its range in the leaf."
        first_model = next(iter(model.leaf_models.values()))
        if model.leaf_count > 1 and np.isinf(first_model.get_clip_limits()).any():
            text += " All leaves share the terms for levels and for missing values."
    return text


def _describe_omitted_leaves(model: FittedLotusModel, leaves: list[int]) -> str:
    if len(leaves) == model.leaf_count:
        return ""
    node = model.tree.numbers[leaves[0]]
    return (
        f" Node {node} is the largest of {format_count(model.leaf_count)} leaves; "
        "params, odds_ratios() and summary(detail=True) have them all."
    )
