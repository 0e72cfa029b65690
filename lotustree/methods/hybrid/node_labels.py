"""The text of a hybrid model's leaf in the tree plot."""

from lotustree.methods.hybrid.record import FittedHybridModel
from lotustree.reporting.effect_labels import format_effect, join_without_breaks


def format_leaf_lines(model: FittedHybridModel, node_index: int) -> list[str]:
    """Format a leaf's odds ratio against the reference leaf, with its interval."""
    predictor, leaf = model.predictor, model.leaf_indices[node_index]
    if not predictor.terms or model.leaf_count == 1:
        return []
    if predictor.uses_tree_prediction[leaf]:
        return ["predicted by the tree"]
    if leaf not in model.logit_leaf_indices:
        return ["no complete rows"]
    coefficient_index = model.logit_leaf_indices.tolist().index(leaf)
    if not coefficient_index:
        return ["reference"]
    estimate = model.profiled_estimates[[coefficient_index]]
    interval = [*estimate.values, *estimate.compute_limits(0.05).ravel()]
    return [f"odds ratio {join_without_breaks(format_effect(interval, True))}"]


def format_tree_legend(model: FittedHybridModel) -> str:
    """Explain `format_leaf_lines`."""
    if not model.predictor.terms or model.leaf_count == 1:
        return ""
    return (
        "Odds ratios (95% intervals) compare a leaf with the reference leaf, adjusted "
        "for the covariates."
    )
