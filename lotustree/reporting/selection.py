"""The summary's statement of how the intervals allow for model selection."""

import numpy as np

from lotustree.inference.adjustment import Selection, SelectionAdjustment
from lotustree.reporting.numbers import format_count
from lotustree.reporting.records import PruningPath

_UNADJUSTED_TEXTS = {
    "honest": (
        "The tree was grown on half of the rows and the models were fitted to the "
        "other half, so the intervals need no adjustment for model selection "
        '(selection="honest").'
    ),
    "refit": (
        "The node models were refitted to these rows, and the size and pruning "
        "score are those of the original fit. The Wald intervals are valid if the "
        "search did not use these rows."
    ),
    "ignore": (
        "The intervals are Wald intervals, which ignore model selection and "
        'may be too narrow (selection="ignore").'
    ),
}


def describe_selection(
    selection: Selection,
    adjustment: SelectionAdjustment,
    adjusted_errors: np.ndarray,
    unadjusted_errors: np.ndarray,
) -> str:
    """Return a sentence on the adjustment, given both sets of standard errors."""
    if selection in _UNADJUSTED_TEXTS:
        return _UNADJUSTED_TEXTS[selection]
    if not (adjustment.replicates or adjustment.leaf_biases):
        return "With no split there is no model selection to adjust for (factor 1.00)."
    steps = []
    if adjustment.replicates:
        steps.append(
            f"are widened by a factor of {adjustment.factor:.2f} from regrowing the "
            f"tree on {format_count(adjustment.replicates)} bootstrap samples (Monte "
            f"Carlo error {adjustment.error:.1%})"
        )
    if adjustment.leaf_biases:
        steps.append(
            "include each split's selection bias, estimated from the conditional "
            "likelihood of its test statistic and the uncertainty of its cut"
        )
    elif adjustment.added:
        steps.append("include the estimated bias of the leaves' estimates")
    is_positive = unadjusted_errors > 0
    ratios = adjusted_errors[is_positive] / unadjusted_errors[is_positive]
    return (
        f"To adjust for model selection, the standard errors {' and '.join(steps)}; "
        f"they are at most {np.nanmax(ratios, initial=1):.2f} times the unadjusted "
        "ones."
    )


def get_unsplit_deviance(selection: Selection, path: PruningPath) -> float:
    """Return the root's deviance in `path`, or NaN if it is of other rows."""
    return np.nan if selection in ("honest", "refit") else float(path.deviance[0])
