"""Names and intervals of effects, as figures show them to a paper's reader."""

from collections.abc import Sequence

import numpy as np

from lotustree.formula.design_spec import ColumnComponent
from lotustree.formula.encoder import Encoder
from lotustree.formula.variables import Regressor
from lotustree.reporting.conditions import format_label
from lotustree.reporting.numbers import format_estimate, format_odds_ratio_interval


def format_effect(values: Sequence[float], is_ratio: bool) -> str:
    """Format a coefficient and its two limits, exponentiated if `is_ratio`."""
    if is_ratio:
        with np.errstate(over="ignore"):
            return format_odds_ratio_interval(*np.exp(values))
    resolution = (values[2] - values[1]) / 4
    return "{} ({}, {})".format(*(format_estimate(x, resolution, 3) for x in values))


def join_without_breaks(text: str) -> str:
    """Replace the spaces in `text`, so that wrapping keeps it on one line."""
    return text.replace(" ", "\N{NO-BREAK SPACE}")


def format_regressor(
    encoder: Encoder, regressor: Regressor, reference_name: str | None = None
) -> str:
    """Name a regressor without patsy's syntax: ``race[T.b]`` is ``race (b vs a)``.

    `reference_name` is that of the dummy that replaces an absent reference level.
    A column that is neither a dummy nor a product with one keeps its name.
    """
    design_spec = encoder.design_spec
    parts = design_spec.columns[regressor.column]
    codes = [get_dummy_code(part) for part in parts]
    factors = [design_spec.factors[part.factor] for part in parts]
    if all(code is None for code in codes) or any(
        code is None and (factor.has_levels or factor.width > 1)
        for code, factor in zip(codes, factors, strict=True)
    ):
        return format_label(regressor.name)
    labels = []
    for factor, code in zip(factors, codes, strict=True):
        is_wrapped = len(factor.inputs) == 1 and factor.name.startswith(
            (f"C({factor.inputs[0]})", f"C({factor.inputs[0]},")
        )
        label = format_label(factor.inputs[0] if is_wrapped else factor.name)
        if code is not None and factor.levels[code] is not True:
            level = format_label(factor.levels[code])
            references = find_reference_codes(encoder, regressor, reference_name)
            if len(parts) == 1 and len(references) == 1:
                label += f" ({level} vs {format_label(factor.levels[references[0]])})"
            else:
                label += f" = {level}"
        labels.append(label)
    return " \N{MULTIPLICATION SIGN} ".join(labels)


def get_dummy_code(part: ColumnComponent) -> int | None:
    """Return the level code of which `part` is the indicator, if it is one."""
    match part.contrast:
        case ((code, 1.0),):
            return code
    return None


def find_reference_codes(
    encoder: Encoder, regressor: Regressor, reference_name: str | None
) -> list[int]:
    """Return the levels of a main effect that have no dummy of their own."""
    columns = encoder.design_spec.columns
    factor_index = columns[regressor.column][0].factor
    dummy_codes = {
        get_dummy_code(columns[other.column][0])
        for other in encoder.regressors
        if other.term == regressor.term
        and other.name != reference_name
        and columns[other.column]
    }
    if reference_name is not None:
        dummy_codes.update(find_reference_codes(encoder, regressor, None))
    level_count = len(encoder.design_spec.factors[factor_index].levels)
    return [code for code in range(level_count) if code not in dummy_codes]
