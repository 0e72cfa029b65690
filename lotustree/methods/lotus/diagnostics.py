"""The diagnostic warnings in a LOTUS summary."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain

import numpy as np

from lotustree.methods.lotus.focus_terms import format_focus_effect
from lotustree.methods.lotus.record import FittedLotusModel
from lotustree.methods.lotus.search.stopping import BRANCH_LEVEL
from lotustree.reporting.conditions import format_label
from lotustree.reporting.document import format_list
from lotustree.reporting.numbers import (
    format_count,
    format_log_pvalue,
    format_number,
    format_quantity,
)
from lotustree.reporting.separation import (
    describe_separated_intervals,
    format_separating_terms,
)
from lotustree.reporting.summary import check_held_out_gain, format_leaf_list

_LACK_OF_FIT_ALPHA = 0.05
_MIN_EVENTS_PER_SLOPE = 10
_MAX_DEVIANCE_DIFFERENCE_PER_ROW = 0.05


def collect_diagnostics(model: FittedLotusModel) -> list[str]:
    """Return a sentence for each diagnostic that `model` fails."""
    unsplit_model = f"a single {model.family_terms.model} model"
    if (focus := model.parameters.focus) is not None:
        unsplit_model = f"one common {format_focus_effect(focus)}"
    if model.parameters.fixed_nodes:
        unsplit_model = "the fixed splits alone"
    return [
        *check_held_out_gain(model.pruning_path, unsplit_model),
        *_check_lack_of_fit(model),
        *_check_curvature(model),
        *_check_separation(model),
        *_check_leaf_estimates(model),
        *_check_reference_levels(model),
        *_check_incomplete_rows(model),
    ]


def _check_lack_of_fit(model: FittedLotusModel) -> Iterator[str]:
    tree, focus = model.tree, model.parameters.focus
    log_p = np.nan_to_num(model.split_tests.adjusted_log_p)
    min_log_p = np.where(tree.is_leaf, log_p.min(axis=1, initial=0), 0)
    # Bonferroni's correction over the leaves.
    level = _LACK_OF_FIT_ALPHA / model.leaf_count
    if (alpha := model.parameters.alpha) is not None:
        # A leaf is not faulted by a test that was too weak to split it.
        level = min(level, alpha * BRANCH_LEVEL)
    is_rejected = min_log_p < np.log(level)
    if not is_rejected.any():
        return
    worst_index = min_log_p.argmin()
    name = format_label(model.encoder.variables[log_p[worst_index].argmin()].name)
    problem = f"The {model.family_terms.model} model still lacks fit"
    if focus is not None:
        problem = f"The {format_focus_effect(focus)} still varies"
    location = format_leaf_list(tree.numbers[is_rejected])
    if is_rejected.sum() > 1:
        location += f", most of all in {tree.numbers[worst_index]}"
    yield (
        f"{problem} in {location}, along {name} "
        f"(pvalue_adj {format_log_pvalue(min_log_p[worst_index])}); see split_tests "
        "and the notes in nodes. prune(n_leaves) can give a larger tree."
    )


def _check_curvature(model: FittedLotusModel) -> Iterator[str]:
    if names := [format_label(name) for name in model.node_fits.curved_regressors]:
        yield (
            f"The splits on {format_list(names, 4)} may approximate a smooth curve. To "
            f"check, add a term such as I({names[0]}**2) and see whether they remain."
        )


def _check_separation(model: FittedLotusModel) -> Iterator[str]:
    tree, fits = model.tree, model.node_fits
    if not (uses_firth := tree.is_leaf & fits.uses_firth).any():
        return
    is_pure = uses_firth & (
        model.family.compute_effective_sizes(fits.events, fits.nobs) == 0
    )
    causes = []
    if (is_separated := uses_firth & ~is_pure).any():
        terms = dict.fromkeys(chain.from_iterable(model.separation.terms.values()))
        location = format_leaf_list(tree.numbers[is_separated])
        causes.append(
            f"the outcomes are separated in {location} "
            f"by {format_separating_terms(list(terms))}"
        )
    if is_pure.any():
        causes.append(
            f"only one outcome occurs in {format_leaf_list(tree.numbers[is_pure])}"
        )
    text = ", and ".join(causes)
    yield (
        f"{text[0].upper()}{text[1:]}, so the estimates there are Firth's. "
        + describe_separated_intervals(bool(model.separation.profiles))
    )


def _check_leaf_estimates(model: FittedLotusModel) -> Iterator[str]:
    tree, fits = model.tree, model.node_fits
    minority_counts = model.family.compute_effective_sizes(fits.events, fits.nobs)
    ratios = minority_counts / [max(len(columns), 1) for columns in fits.columns]
    has_few_events = tree.is_leaf & (ratios < _MIN_EVENTS_PER_SLOPE)
    # The guideline is for maximum likelihood; a penalty compensates for few events.
    is_discrete = not model.family.has_dispersion
    if (
        has_few_events.any()
        and is_discrete
        and not model.parameters.algorithm.is_penalized
    ):
        location = format_leaf_list(tree.numbers[has_few_events])
        unit = "rows of the rarer outcome" if model.is_binary else "events or rows"
        qualifier = "as few as " if has_few_events.sum() > 1 else ""
        yield (
            f"Few events for each parameter in {location}: {qualifier}"
            f"{ratios[has_few_events].min():.1f} {unit} per slope, "
            f"where {_MIN_EVENTS_PER_SLOPE} are advised. Single coefficients are "
            "imprecise."
        )
    if (is_empty := model.empty_leaf_mask).any():
        yield (
            f"No rows fall in {format_leaf_list(tree.numbers[is_empty])}, so the "
            "estimates there come from the parent's rows."
        )


def _check_reference_levels(model: FittedLotusModel) -> Iterator[str]:
    column_counts = Counter(regressor.term for regressor in model.encoder.regressors)
    for term, column_count in column_counts.items():
        rebased_leaves = [
            node_index
            for node_index in np.flatnonzero(model.tree.is_leaf).tolist()
            if column_count > 1 and term in model.rebased_references[node_index]
        ]
        if rebased_leaves:
            yield (
                f"The reference level of {format_label(term)} is absent from "
                f"{format_leaf_list(model.tree.numbers[rebased_leaves])}, so its odds "
                "ratios there are against another level; see the notes in nodes."
            )


def _check_incomplete_rows(model: FittedLotusModel) -> Iterator[str]:
    if dropped_names := model.parameters.dropped_regressors:
        labels = format_list([format_label(name) for name in dropped_names], 6)
        yield (
            "Too few rows were complete, so the regressors with the most missing "
            f"values were dropped from every node model: {labels}."
        )
    stats, problems = model.incomplete_rows, []
    if model.family.has_dispersion:
        return  # both checks are on counts of events
    tolerance = 3 * np.sqrt(stats.event_count_variance) + 0.5
    if abs(stats.event_count - stats.expected_event_count) > tolerance:
        problems.append(
            f"they have {format_quantity(stats.event_count, 'event')} where the "
            f"model expects {format_count(stats.expected_event_count)}"
        )
    if stats.deviance_difference > max(
        2 * stats.deviance_difference_se,
        _MAX_DEVIANCE_DIFFERENCE_PER_ROW * stats.row_count,
    ):
        difference = format_number(stats.deviance_difference / stats.row_count, 2)
        problems.append(
            f"their deviance is {difference} per row above that of the overall "
            "event rate"
        )
    if problems:
        remedy = "add a missing-value indicator"
        if model.parameters.missing != "regression":
            remedy += ', or use missing="regression"'
        yield (
            f"The {format_quantity(stats.row_count, 'incomplete row')} are predicted "
            f"poorly: {', and '.join(problems)}. If missingness is associated with "
            f"the outcome, {remedy}."
        )
