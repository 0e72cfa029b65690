"""The summary's sentences on separation, which all methods share."""

from collections.abc import Sequence

from lotustree.inference.intervals import UncertainEstimates
from lotustree.reporting.conditions import format_label
from lotustree.reporting.document import format_list


def format_separating_terms(terms: Sequence[str]) -> str:
    """Format the regressors that separate a fit, if they are known."""
    return format_list(list(map(format_label, terms)), 4) if terms else "the regressors"


def describe_separated_intervals(has_profiles: bool) -> str:
    """Return the sentence that ends a caution on separation."""
    if has_profiles:
        return "Where Wald's intervals fail, profile intervals replace them."
    return "The intervals are Wald's, and approximate."


def describe_profiled_rows(terms: Sequence[str], estimates: UncertainEstimates) -> str:
    """Return the footnote that names the profiled rows of a coefficient table."""
    has_profile = estimates.profile_mask
    if not has_profile.any():
        return ""
    text = "The tests and intervals come from the profile penalised likelihood"
    if has_profile.all():
        return f"{text}."
    names_profiled = has_profile.mean() <= 0.5
    labels = [
        format_label(term)
        for term, is_profiled in zip(terms, has_profile, strict=True)
        if is_profiled == names_profiled
    ]
    return (
        f"{text}{' for' if names_profiled else ', except for'} {format_list(labels)}."
    )
