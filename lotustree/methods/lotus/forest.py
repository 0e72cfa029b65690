"""Check the arguments of `plot_forest`, and choose its effects and labels."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd
from pandas.api.types import is_list_like

from lotustree.errors import LotusError
from lotustree.formula.variables import Regressor
from lotustree.methods.lotus.focus_terms import find_named_columns
from lotustree.methods.lotus.forest_rows import convert_effects, find_arm_labels
from lotustree.methods.lotus.record import FittedLotusModel
from lotustree.reporting.forest import ForestBlock

_MAX_CONTRASTS = 12


def find_forest_regressors(model: FittedLotusModel, term: Any) -> list[Regressor]:
    """Return the regressors that `term` names, as `focus` would."""
    encoder = model.encoder
    if not encoder.regressors:
        raise LotusError("The model has no regressor, and so no odds ratio or slope.")
    names = list(term) if is_list_like(term) else [term]
    if not names or not all(isinstance(name, str) for name in names):
        raise TypeError(f"term must be a name or a list of names, not {term!r}.")
    columns = [c for name in names for c in find_named_columns(encoder, name, "term")]
    regressors = [
        encoder.regressors[column]
        for column in dict.fromkeys(columns)
        # A missing-value indicator is drawn only if it is named.
        if encoder.design_spec.columns[column]
        or encoder.regressors[column].name in names
    ]
    if len(regressors) > _MAX_CONTRASTS:
        raise LotusError(
            f"term={term!r} has {len(regressors)} coefficients, but a forest plot "
            f"takes at most {_MAX_CONTRASTS}. Name some, as in "
            f"term={[r.name for r in regressors[:2]]}."
        )
    return regressors


def make_effect_blocks(
    model: FittedLotusModel,
    regressors: Sequence[Regressor],
    get_effects: Callable[[str], pd.DataFrame],
    find_node_index: Callable[[int], int],
    *,
    is_ratio: bool,
) -> list[ForestBlock]:
    """Return the standardised effects of `regressors`, one block for each contrast."""
    blocks = {}
    for regressor in regressors:
        arm_labels = find_arm_labels(model, regressor)
        for block in convert_effects(
            get_effects(regressor.name if arm_labels else regressor.term),
            find_node_index,
            is_ratio=is_ratio,
            shows_events=model.is_binary,
        ):
            blocks[block.title] = replace(block, arm_labels=arm_labels)
    return list(blocks.values())


def get_standardized_effect_name(model: FittedLotusModel, scale: str) -> str:
    """Return the name of what `get_effects` estimates on `scale`."""
    quantity = "rate" if model.encoder.design_spec.has_exposure else "mean"
    return f"{'risk' if model.is_binary else quantity} {scale}"
