"""The text of a LOTUS model's nodes in the tree plot."""

import numpy as np

from lotustree.formula.variables import Regressor
from lotustree.methods.lotus.record import FittedLotusModel
from lotustree.reporting.document import truncate_middle
from lotustree.reporting.effect_labels import (
    format_effect,
    format_regressor,
    join_without_breaks,
)
from lotustree.reporting.numbers import format_pvalue_statement, format_quantity

_MAX_EFFECTS, _MAX_NAME_WIDTH = 3, 58


def format_split_lines(model: FittedLotusModel, node_index: int) -> list[str]:
    """Format the adjusted p-value of an internal node's split."""
    if model.fixed_split_mask[node_index]:
        return ["fixed"]
    description = model.description
    variable = description.variables.index(description.get_split_variable(node_index))
    log_p = model.split_tests.adjusted_log_p[node_index, variable]
    return [] if np.isnan(log_p) else [format_pvalue_statement(np.exp(log_p))]


def select_leaf_regressors(model: FittedLotusModel, node_index: int) -> list[Regressor]:
    """Return the regressors that label a leaf. The first gives its inset curve.

    They are the focus, or all of a few by decreasing |z|, or else the columns of the
    term that has the greatest |z|.
    """
    leaf_model, encoder = model.leaf_models[node_index], model.encoder
    regressors = [encoder.regressors[column] for column in leaf_model.columns]
    if focus := [r for r in regressors if r.name in (model.parameters.focus or ())]:
        return focus[:_MAX_EFFECTS]
    with np.errstate(all="ignore"):
        squared_z = leaf_model.slopes**2 / leaf_model.covariance.diagonal()[1:]
    plotted_names = model.get_plotted_slopes(node_index)
    ranked = [
        regressors[k]
        for k in np.argsort(-squared_z, kind="stable")
        # A missing-value indicator has no components.
        if regressors[k].name in plotted_names
        and encoder.design_spec.columns[regressors[k].column]
    ]
    if len(ranked) > _MAX_EFFECTS:
        ranked = [r for r in ranked if r.term == ranked[0].term][:_MAX_EFFECTS]
    terms = [regressor.term for regressor in ranked]
    return sorted(ranked, key=lambda r: (terms.index(r.term), r.column))


def format_leaf_lines(model: FittedLotusModel, node_index: int) -> list[str]:
    """Format a leaf's main effects with their 95% intervals."""
    regressors, lines = select_leaf_regressors(model, node_index), []
    node = model.tree.numbers[node_index]
    indices = [model.coefficient_index.get_loc((node, r.name)) for r in regressors]
    estimates = model.profiled_estimates[np.array(indices, np.int64)]
    intervals = np.vstack([estimates.values, estimates.compute_limits(0.05)]).T
    for regressor, interval in zip(regressors, intervals, strict=True):
        reference_name = model.rebased_references[node_index].get(regressor.term)
        name = format_regressor(model.encoder, regressor, reference_name)
        effect = format_effect(interval, bool(model.family_terms.ratio))
        lines.append(
            f"{truncate_middle(name, _MAX_NAME_WIDTH)}: {join_without_breaks(effect)}"
        )
    if omitted_count := len(model.get_slopes(node_index)) - len(lines):
        lines.append(format_quantity(omitted_count, "more slope"))
    return lines or ["no regressor"]


def format_tree_legend(model: FittedLotusModel) -> str:
    """Explain `format_leaf_lines` and `format_split_lines`."""
    sentences = []
    if model.regressor_names:
        sentences.append(f"Leaves give {get_effect_name(model)}s (95% intervals).")
    if not (model.tree.is_leaf | model.fixed_split_mask).all():
        sentences.append("A split's p-value is adjusted for the search in its node.")
    return " ".join(sentences)


def get_effect_name(model: FittedLotusModel) -> str:
    """Return the name of a slope, after exponentiation if that gives a ratio."""
    is_linear = model.family.name == "gaussian"
    return model.family_terms.ratio or (
        "mean difference" if is_linear else "coefficient"
    )
