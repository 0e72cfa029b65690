"""Learn an encoder from a formula and the training data."""

from dataclasses import replace
from typing import Any

import numpy as np
import patsy

from lotustree.errors import LotusError
from lotustree.formula.design_spec import DesignSpec
from lotustree.formula.encoder import Encoded, Encoder
from lotustree.formula.factors import (
    compute_encoded_columns,
)
from lotustree.formula.frames import FrameReader
from lotustree.formula.layout import (
    build_column_layout,
    check_regressor_ranges,
    describe_redundant_columns,
)
from lotustree.formula.learning import FactorLearner, FactorSource, parse_factor_source
from lotustree.formula.levels import list_observed_labels, remap_codes
from lotustree.formula.numeric_response import (
    FamilySpec,
    check_response_variation,
    read_event_counts,
    read_numeric_response,
)
from lotustree.formula.offsets import read_offsets
from lotustree.formula.parser import parse_formula, split_response
from lotustree.formula.response import choose_binary_classes, choose_multiclass_classes
from lotustree.formula.roles import resolve_terms
from lotustree.formula.variables import Level


def encode(
    formula: str,
    data: Any,
    *,
    family: FamilySpec | None = None,
    multiclass: bool = False,
    event: Any = None,
    reference: Any = None,
    freq_weights: Any = None,
    sampling_weights: Any = None,
    offset: Any = None,
    exposure: Any = None,
    split_only: bool = False,
    env: patsy.EvalEnvironment,
) -> tuple[Encoder, Encoded]:
    """Learn an encoder from the training data, and encode those data.

    Levels, means and knots come from the rows with a response and a positive weight.
    `multiclass` allows more than two classes, `split_only` makes unmarked variables
    split variables only, and `env` resolves names that are not columns. The other
    parameters are those of the model constructors.
    """
    reader = FrameReader(data)
    response_text, terms = parse_formula(formula, reader)
    responses = [
        parse_factor_source(text, reader)
        for text in split_response(response_text, reader)
    ]
    family = family or FamilySpec()
    _check_response_form(responses, family, multiclass, event)
    argument_columns = [
        v if isinstance(v, str) else None
        for v in (freq_weights, sampling_weights, offset, exposure)
    ]
    learner = FactorLearner(reader, env.namespace)
    resolved_terms = resolve_terms(
        terms, learner, responses, [v for v in argument_columns if v is not None]
    )
    if not reader.row_count:
        raise LotusError("the data have no rows")

    response, is_table = responses[0], len(responses) > 1
    if freq_weights is not None and response.node is not None:
        # A response such as I(x > x.median()) learns from the rows too.
        learner.counts = reader.read_weights(
            freq_weights, "freq_weights", np.zeros(reader.row_count, bool)
        )
    response_factor, raw_values = learner.read_values(response)
    if is_table:
        table = [
            read_event_counts(learner.read_values(s)[1], s.name) for s in responses
        ]
        y = np.sum(table, axis=0)
        used = y > 0
    elif family.is_binary:
        codes, labels = learner.read_labels(response)
        used = codes >= 0
    else:
        y = read_numeric_response(raw_values, response.name, family)
        used = ~np.isnan(y)
    counts = weights = None
    if freq_weights is not None:
        counts = reader.read_weights(freq_weights, "freq_weights", used)
        used &= counts > 0
    if sampling_weights is not None:
        weights = reader.read_weights(sampling_weights, "sampling_weights", used)
        used &= weights > 0
    offsets, log_exposure = read_offsets(reader, offset, exposure, used)
    learner.used, learner.counts = None if used.all() else used, counts

    classes: tuple[Level, ...] = ()
    if is_table:
        learner.counts = np.nan_to_num(y) * (1.0 if counts is None else counts)
        classes = responses[1].name, response.name
        for source, column in zip(responses, table, strict=True):
            if not column[used].any():
                raise LotusError(
                    f"the count {source.name} is 0 in every row that is used"
                )
    elif not family.is_binary:
        check_response_variation(y[used], response.name)
    else:
        observed_labels = list_observed_labels(codes, labels, learner.used)
        if multiclass:
            row_count = float(used.sum() if counts is None else counts[used].sum())
            classes = choose_multiclass_classes(
                response.name, raw_values, observed_labels, reference, row_count
            )
        else:
            classes = choose_binary_classes(
                response.name, raw_values, observed_labels, event
            )
        y = np.append(np.arange(len(classes)), np.nan).take(
            remap_codes(codes, labels, classes)
        )
        response_factor = replace(response_factor, kind="nominal", levels=classes)

    layout = build_column_layout(resolved_terms, learner, split_only)
    design_spec = DesignSpec(
        tuple(learned.factor for learned in layout.learned_factors),
        tuple(layout.columns),
        learner.inputs,
        offset=argument_columns[2],
        has_offset=offset is not None,
        exposure=argument_columns[3],
        has_exposure=exposure is not None,
    )
    values = [learned.values for learned in layout.learned_factors]
    columns = compute_encoded_columns(design_spec, values, len(y), learner.used)
    check_regressor_ranges(layout.regressors, columns, learner.used)
    notes = (
        *dict.fromkeys(learner.notes),
        *describe_redundant_columns(layout, columns, learner.used),
    )
    encoder = Encoder(
        formula=formula,
        response=" + ".join(source.name for source in responses),
        classes=classes,
        variables=tuple(layout.variables),
        regressors=tuple(layout.regressors),
        roles=layout.roles,
        notes=notes,
        design_spec=design_spec,
        response_factor=response_factor,
        non_event_factor=learner.read_values(responses[1])[0] if is_table else None,
        family=family,
        shared_terms=tuple(term.name for term in resolved_terms if term.is_shared),
        freq_weights=argument_columns[0],
        sampling_weights=argument_columns[1],
        label_notes=learner.label_notes,
        functions=learner.binder.functions,
        formula_columns=design_spec.columns[: len(layout.regressors)],
    )
    source = encoder.copy_source_columns(reader)
    encoded = Encoded(
        columns,
        y,
        counts,
        weights,
        offsets,
        reader.index,
        notes,
        source,
        log_exposure=log_exposure,
    )
    return encoder, encoded.expand_counts(*table) if is_table else encoded


def _check_response_form(
    responses: list[FactorSource], family: FamilySpec, multiclass: bool, event: Any
) -> None:
    """Raise if a table of counts or `event` is invalid for this kind of model."""
    text = " + ".join(source.name for source in responses)
    if responses[1:] and multiclass:
        raise LotusError(
            f"the response {text!r} must be one column; for counts, give a row to "
            "each outcome and pass freq_weights="
        )
    if responses[1:] and not family.is_binary:
        raise LotusError(
            f"the response {text!r} gives counts of events and non-events, which need "
            f"the Binomial family; for a sum, write I({text})"
        )
    if responses[1:] and responses[0].name == responses[1].name:
        raise LotusError(f"the response {text!r} needs two different counts")
    if event is not None and (responses[1:] or not family.is_binary):
        raise LotusError(
            f"event= needs a response of two labels, unlike {text}; omit it"
        )
