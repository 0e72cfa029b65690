"""The summary sections that are specific to the hybrid model."""

from collections.abc import Iterator

import numpy as np
from scipy.special import entr

from lotustree.methods.hybrid.coefficients import TermFormatter
from lotustree.methods.hybrid.record import FittedHybridModel
from lotustree.methods.hybrid.splits import COMPETITOR_MEASURES, SURROGATE_MEASURES
from lotustree.reporting.conditions import format_label, format_truncated_set
from lotustree.reporting.document import Block, Paragraph, Row, Table, format_list
from lotustree.reporting.numbers import (
    format_count,
    format_number,
    format_percentage,
    format_pvalue,
    format_quantity,
)
from lotustree.reporting.selection import describe_selection, get_unsplit_deviance
from lotustree.reporting.separation import (
    describe_separated_intervals,
    format_separating_terms,
)
from lotustree.reporting.summary import (
    SummarySections,
    check_held_out_gain,
    format_leaf_list,
    make_coefficient_table,
)
from lotustree.reporting.text_tree import make_tree_table
from lotustree.results.imputation import IMPUTED_SLOPES_CAUTION

# Limits of the summary without `detail`.
_MAX_LEAVES, _MAX_COVARIATES = 12, 25

_COVARIATE_DESCRIPTIONS = {
    "all": "all regressors",
    "stepwise": "regressors chosen stepwise by AIC",
    "cart": "the regressors that are important in the tree",
}
_MISSING_DESCRIPTIONS = {
    "regression": "missing regressors are imputed by regression",
    "indicator": "missing regressors are mean-imputed, with an indicator",
    "impute": "missing regressors are mean-imputed",
    "tree": "rows with a missing regressor are predicted by the tree",
}


def make_summary_sections(
    model: FittedHybridModel, detail: bool, alpha: float
) -> SummarySections:
    """Describe the method, the tree, the coefficients and the diagnostics."""
    return SummarySections(
        "Hybrid CART-Logit",
        _describe_method(model),
        _make_tree_table(model, detail),
        [
            _make_coefficient_table(model, detail, alpha),
            Paragraph(
                describe_selection(
                    model.parameters.selection,
                    model.selection_adjustment,
                    model.standard_errors,
                    model.coefficients.bse,
                )
            ),
        ],
        [
            *_check_tree_size(model),
            *_check_leaf_fit(model),
            *_check_logistic_model(model),
        ],
        _make_detail_blocks(model) if detail else (),
        get_unsplit_deviance(model.parameters.selection, model.pruning_path),
    )


def _describe_method(model: FittedHybridModel) -> list[tuple[str, str]]:
    parameters, logit_options = model.parameters, model.parameters.logit_options
    method = (
        f"CART with min_leaf={parameters.min_leaf}, and a logistic model on its leaves"
    )
    if logit_options.covariates:
        method += f" and {_COVARIATE_DESCRIPTIONS[logit_options.covariates]}"
        method += ", with a search for interactions" * logit_options.node_slopes
        if model.pruning_path.scored_by:
            method += (
                "; pruned on the deviance of the hybrid model"
                if parameters.is_pruned_with_covariates
                else "; pruned and scored on the tree alone"
            )
        if model.leaf_count > 1 and not parameters.is_pruned_with_covariates:
            method += "; the deviance with no split is the null deviance"
    entries = [("Method", method)]
    if parameters.validation_row_count:
        held_out = format_quantity(parameters.validation_row_count, "row")
        entries.append(
            ("Validation", f"{held_out} of these, not used to grow the tree")
        )
    if parameters.has_sampling_weights:
        entries.append(("Weights", "sampling weights, with robust standard errors"))
    if parameters.clusters is not None:
        entries.append(("Covariance", parameters.clusters.describe_covariance()))
    elif parameters.is_robust and not parameters.has_sampling_weights:
        entries.append(("Covariance", "HC0 (robust)"))
    if model.node_counts.incomplete_row_count:
        logit_note = (
            f"; {_MISSING_DESCRIPTIONS[logit_options.missing]}"
            if logit_options.covariates
            else ""
        )
        if model.imputed_model is not None:
            logit_note += (
                " for prediction, and the coefficients are those of the complete rows"
            )
        entries.append(("Missing", f"surrogate splits in the tree{logit_note}"))
    test = model.compute_covariate_test()
    if test.df:
        name = "robust Wald statistic" if parameters.is_robust else "likelihood ratio"
        pvalue_text = format_pvalue(test.pvalue)
        pvalue_text = (
            f"p < {pvalue_text[1:]}"
            if pvalue_text.startswith("<")
            else f"p = {pvalue_text}"
        )
        entries.append(
            (
                "Covariates",
                f"{name} {test.statistic:,.2f} on {test.df} df, {pvalue_text}",
            )
        )
    return entries


def _make_tree_table(model: FittedHybridModel, detail: bool) -> Table:
    variables, numbers = model.encoder.variables, model.tree.numbers
    splits = {
        (split.node_number, split.is_surrogate, split.rank): split
        for split in model.alternative_splits
    }
    uses_tree_prediction = model.predictor.uses_tree_prediction[model.leaf_indices]

    def format_remark(node_index: int) -> str:
        if (primary := splits.get((numbers[node_index], False, 0))) is None:
            return "predicted by the tree" if uses_tree_prediction[node_index] else ""
        parts = [f"split gain {primary.gain:,.1f}"]
        if runner_up := splits.get((numbers[node_index], False, 1)):
            name = format_label(variables[runner_up.variable_index].name)
            parts.append(f"runner-up {name}, {runner_up.gain:,.1f}")
        if model.node_counts.has_missing[node_index] and (
            surrogate := splits.get((numbers[node_index], True, 1))
        ):
            name = format_label(variables[surrogate.variable_index].name)
            parts.append(f"first surrogate {name}")
        return "; ".join(parts)

    note = "Deviances are those of the hybrid model; gains are those of the tree."
    if model.parameters.has_sampling_weights:
        # A format 1 file has no weighted rates.
        quantities = "Counts" if model.node_counts.is_weighted else "Counts and rates"
        note += f" {quantities} are unweighted."
    return make_tree_table(
        model.description,
        model.node_deviance,
        remark=format_remark,
        note=note if model.leaf_count > 1 else "",
        max_leaves=None if detail else _MAX_LEAVES,
    )


def _make_coefficient_table(
    model: FittedHybridModel, detail: bool, alpha: float
) -> Table:
    coefficients, term_count = model.coefficients, len(model.predictor.terms)
    term_start = len(coefficients.names) - term_count
    dummies, terms = (
        np.arange(1, term_start),
        np.arange(term_start, len(coefficients.names)),
    )
    notes, omitted = [], []
    if len(dummies):
        reference = TermFormatter(model.encoder, model.tree).leaf_numbers[
            model.logit_leaf_indices[0]
        ]
        notes.append(
            f"The reference leaf is node {reference}. The tests of the leaf dummies "
            "are not adjusted for model selection, and overstate the evidence."
        )
    logit_options = model.parameters.logit_options
    if logit_options.covariates in ("stepwise", "cart") or logit_options.node_slopes:
        notes.append("The covariates' tests are not adjusted for their selection.")
    if not detail and len(dummies) >= _MAX_LEAVES:
        omitted.append(f"the {format_count(len(dummies))} leaf dummies")
        dummies = dummies[:0]
    if not detail and term_count > _MAX_COVARIATES:
        quantity = format_quantity(term_count - _MAX_COVARIATES, "covariate")
        omitted.append(f"the {quantity} of smallest |z|")
        abs_z = np.abs(model.profiled_estimates[terms].compute_statistics())
        terms = np.sort(terms[np.argsort(-abs_z, kind="stable")[:_MAX_COVARIATES]])
    if omitted:
        notes.append(f"params and summary(detail=True) add {format_list(omitted)}.")
    indices = np.concatenate([[0], dummies, terms])
    row_count = model.fit_statistics.nobs.sum()
    return make_coefficient_table(
        f"Logistic model on {format_quantity(row_count, 'row')}",
        [coefficients.names[index] for index in indices],
        model.profiled_estimates[indices],
        alpha,
        " ".join(notes),
    )


def _check_tree_size(model: FittedHybridModel) -> Iterator[str]:
    path, parameters = model.pruning_path, model.parameters
    yield from check_held_out_gain(
        path,
        "a single logistic model"
        if parameters.is_pruned_with_covariates
        else "the null model",
    )
    if (
        parameters.is_pruned_with_covariates
        and path.scores is not None
        and not parameters.has_sampling_weights
    ):
        null_deviance = (
            2 * entr(model.node_counts.class_counts[0] / model.row_count).sum()
        )
        if (path.scores.score - 2 * path.scores.score_se)[path.chosen] > null_deviance:
            suggestion = (
                "None" if parameters.logit_options.covariates == "cart" else '"cart"'
            )
            yield (
                "Held-out rows are predicted worse than by the overall event rate, "
                f"so the covariates overfit: try covariates={suggestion}."
            )


def _check_leaf_fit(model: FittedHybridModel) -> Iterator[str]:
    statistics, numbers = (
        model.fit_statistics,
        TermFormatter(model.encoder, model.tree).leaf_numbers,
    )
    pvalues = model.make_node_fit_frame()["pvalue"].reindex(numbers)
    has_poor_fit = (
        pvalues * pvalues.count() < 0.05
    ).to_numpy() & ~model.predictor.uses_tree_prediction
    if has_poor_fit.any():
        advice = ", or try node_slopes=True" * (
            not model.parameters.logit_options.node_slopes
        )
        location = format_leaf_list(np.sort(numbers[has_poor_fit]))
        yield f"The common slopes fit poorly in {location}: see node_fit{advice}."
    if (is_pure := statistics.is_pure & (statistics.nobs > 0)).any():
        location = format_leaf_list(np.sort(numbers[is_pure]))
        if (model.make_node_fit_frame()["nobs"].reindex(numbers) > statistics.nobs)[
            is_pure
        ].any():
            location = f"the complete rows of {location}"
        yield (
            f"Only one outcome occurs in {location}. A pseudo-count of 0.5 for the "
            "other keeps the estimates finite."
        )


def _check_logistic_model(model: FittedHybridModel) -> Iterator[str]:
    statistics, formatter = (
        model.fit_statistics,
        TermFormatter(model.encoder, model.tree),
    )
    if statistics.is_separated:
        terms = format_separating_terms(model.separation.terms.get(0, ()))
        yield (
            f"The outcomes are separated by {terms}, so the estimates are Firth's. "
            + describe_separated_intervals(bool(model.separation.profiles))
        )
    parameter_count = len(model.coefficients.names) - 1
    if statistics.minority_class_count < 10 * parameter_count:
        yield (
            f"There are only {statistics.minority_class_count / parameter_count:.1f} "
            "rows of the rarer outcome "
            "for each parameter, so single coefficients are imprecise."
        )
    if statistics.aliased_terms:
        names = format_list(
            [
                format_label(formatter.format_term(term))
                for term in statistics.aliased_terms
            ],
            5,
        )
        yield (
            "Dropped from the logistic model as collinear with the leaf dummies and "
            f"earlier terms: {names}."
        )
    if model.imputed_model is not None:
        return
    if model.encoder.design_spec.imputation is not None:
        yield IMPUTED_SLOPES_CAUTION
    excluded_count = model.row_count - statistics.nobs.sum()
    if excluded_count > 0.1 * model.row_count:
        yield (
            f"{format_percentage(excluded_count / model.row_count)} of the rows have a "
            'missing regressor and are predicted by the tree; missing="regression" '
            "would include them."
        )


def _make_detail_blocks(model: FittedHybridModel) -> list[Block]:
    if model.leaf_count == 1:
        return []
    leaf_rows = [
        Row(
            [
                str(node),
                format_count(nobs),
                *(f"{llf:,.2f}" for llf in llfs),
                format_pvalue(pvalue),
            ]
        )
        for node, nobs, *llfs, pvalue, _ in model.make_node_fit_frame().itertuples()
    ]
    header = ["leaf", "nobs", "llf_tree", "llf_hybrid", "llf_expected", "pvalue"]
    blocks: list[Block] = [Table("Log-likelihood by leaf", header, leaf_rows)]
    variables = model.prediction_encoder.variables
    measures_by_title = {
        "Competitors": COMPETITOR_MEASURES,
        "Surrogates": SURROGATE_MEASURES,
    }
    for title, measures in measures_by_title.items():
        rows = [
            Row(
                [
                    f"{split.node_number}) "
                    f"{split.format_condition(variables, format_truncated_set)}",
                    str(split.rank),
                ]
                + [
                    format_number(getattr(split, field), 3)
                    for field in measures.values()
                ]
            )
            for split in model.alternative_splits
            if split.is_surrogate == (title == "Surrogates")
        ]
        if rows:
            blocks.append(Table(title, ["node) goes left if", "rank", *measures], rows))
    importance_rows = [
        Row([format_label(variable_name), f"{gain:,.1f}"])
        for variable_name, gain in model.make_importance_series().items()
        if gain
    ]
    return [
        *blocks,
        Table("Importance in the tree", ["variable", "gain"], importance_rows),
    ]
