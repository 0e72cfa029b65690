"""Counterfactual training rows, in which one variable is set or shifted."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from lotustree.errors import LotusError
from lotustree.formula.encoder import Encoded, Encoder
from lotustree.formula.factors import compute_encoded_columns
from lotustree.formula.frames import FrameReader
from lotustree.formula.values import convert_to_numbers
from lotustree.formula.variables import Regressor
from lotustree.reporting.conditions import format_label
from lotustree.results.options import check_choice, check_real


class Arm(NamedTuple):
    """One setting of the variable.

    Attributes
    ----------
    is_observed : ndarray of bool
        Which training rows are counted as the arm's.
    factor_values : dict
        The numbers or level codes of each factor that changes, by factor index.
    """

    label: str
    is_observed: np.ndarray
    factor_values: dict[int, np.ndarray]


class Intervention:
    """The arms of the variable that `term` names, on the training `rows`.

    Attributes
    ----------
    name, formula_term : str
        The variable, and the term of the formula that has it.
    is_known : ndarray of bool
        Which rows have a value of the variable.
    arms : list of Arm
        The reference is first.
    """

    def __init__(
        self, encoder: Encoder, rows: Encoded, term: str, values: Sequence[Any] | None
    ) -> None:
        self._encoder, self._spec, self._rows = encoder, encoder.design_spec, rows
        self._observed: dict[int, np.ndarray] = {}
        regressors = _find_regressors(encoder, term)
        parts = [part for r in regressors for part in self._spec.columns[r.column]]
        if len({part.factor for part in parts}) > 1:
            raise LotusError(
                f"term={term!r} is an interaction. Name one of its variables, and the "
                "interaction is recomputed."
            )
        self._index = parts[0].factor
        self._factor = factor = self._spec.factors[self._index]
        self.name, self.formula_term = factor.name, regressors[0].term
        observed = self._get_observed(self._index).reshape(len(rows.y), -1)[:, 0]
        self.is_known = observed >= 0 if factor.has_levels else ~np.isnan(observed)
        distinct = np.unique(observed[self.is_known]).tolist()
        if factor.has_levels:
            codes = self._select_levels(distinct, regressors, term, values)
            self.arms = [self._make_level_arm(c, factor.levels[c]) for c in codes]
        elif values is None and factor.width == 1 and len(distinct) <= 2:
            self.arms = [self._make_level_arm(value, value) for value in distinct]
        else:
            self.arms = self._make_numeric_arms(values)
        if len(self.arms) < 2:
            raise LotusError(f"term={term!r} does not vary, so it has no effect.")

    def encode_arm(self, arm: Arm, rows: np.ndarray) -> np.ndarray:
        """Return the encoded columns of `rows` under `arm`."""
        spec, observed = self._spec, self._rows.columns.take(rows, 1)
        is_changed = np.array(
            [any(p.factor in arm.factor_values for p in c) for c in spec.columns]
        )
        changed = tuple(spec.columns[c] for c in np.flatnonzero(is_changed))
        values: Any = {
            index: (
                arm.factor_values[index]
                if index in arm.factor_values
                else self._get_observed(index)
            )[rows]
            for index in {part.factor for parts in changed for part in parts}
        }
        columns = observed.copy()
        columns[is_changed] = compute_encoded_columns(
            replace(spec, columns=changed), values, len(rows)
        )
        if spec.imputation is not None:
            spec.imputation.impute_columns(columns)
            # Imputing a confounder from the assigned arm would restore the confounding.
            columns[~is_changed] = observed[~is_changed]
        return columns

    def _get_observed(self, index: int) -> np.ndarray:
        """Return a factor's numbers or level codes in the training rows."""
        if index not in self._observed:
            factor = self._spec.factors[index]
            if (column := self._spec.find_factor_column(index)) is None:
                reader = FrameReader(self._rows.source)
                values = self._encoder.encode_factor(factor, reader)[0]
            elif factor.has_levels:
                values = np.nan_to_num(self._rows.columns[column], nan=-1).astype(int)
            else:
                values = self._rows.columns[column]
            self._observed[index] = values
        return self._observed[index]

    def _get_input(self, name: str) -> pd.Series:
        """Return one of the variable's input columns."""
        if name in self._rows.source:
            return self._rows.source[name]
        # `source` omits a plain factor that has an encoded column of its own.
        values, levels = self._get_observed(self._index), self._factor.levels
        return pd.Series(
            np.array([*levels, None], object)[values] if levels else values
        )

    def _encode_inputs(self, inputs: Mapping[str, Any]) -> dict[int, np.ndarray]:
        """Return the values of every factor that reads one of `inputs`."""
        reader = FrameReader(pd.DataFrame({**self._rows.source, **inputs}))
        return {
            index: self._encoder.encode_factor(factor, reader)[0]
            for index, factor in enumerate(self._spec.factors)
            if not inputs.keys().isdisjoint(factor.inputs)
        }

    def _select_levels(
        self,
        codes: list[int],
        regressors: list[Regressor],
        term: str,
        values: Sequence[Any] | None,
    ) -> list[int]:
        """Return the level codes to compare, with the reference first."""
        if values is not None:
            labels = [self._factor.levels[code] for code in codes]
            if unknown := [value for value in values if value not in labels]:
                raise LotusError(
                    f"values has {unknown[0]!r}, but the levels of {self.name} are "
                    f"{labels[:20]}."
                )
            return [codes[labels.index(value)] for value in values]
        contrasts = {
            r.name: dict(self._spec.columns[r.column][0].contrast or ())
            for r in self._encoder.regressors
            if r.term == regressors[0].term and self._spec.columns[r.column]
        }
        coded = {code for contrast in contrasts.values() for code in contrast}
        reference = next((code for code in codes if code not in coded), codes[0])
        selected = contrasts.get(term, codes)
        return [reference, *(c for c in codes if c != reference and c in selected)]

    def _make_level_arm(self, value: float, label: Any) -> Arm:
        """Return the arm in which the factor's number or level code is `value`."""
        is_observed = self._get_observed(self._index) == value
        members = np.flatnonzero(is_observed)
        inputs = {name: self._get_input(name) for name in self._factor.inputs}
        factor_values = {}
        # A level such as that of I(age > 50) does not determine its inputs.
        if all(column.iloc[members].nunique() == 1 for column in inputs.values()):
            rows = np.full(len(is_observed), members[0])
            factor_values = self._encode_inputs(
                {k: v.iloc[rows].reset_index(drop=True) for k, v in inputs.items()}
            )
        factor_values[self._index] = np.full(len(is_observed), value)
        return Arm(format_label(label), is_observed, factor_values)

    def _make_numeric_arms(self, values: Sequence[Any] | None) -> list[Arm]:
        """Return an arm for each of `values`, or for the shifts 0 and 1."""
        name, *other_names = self._factor.inputs
        if other_names or self._spec.inputs[name].value_type not in ("number", "bool"):
            raise LotusError(
                f"{self.name} is not a function of one numeric column. Add it to the "
                "data as a column, and use that in the formula."
            )
        self.name = name
        x = np.asarray(convert_to_numbers(self._get_input(name), name), float)
        settings = [("observed", x), ("+1", x + 1)]
        if values is not None:
            numbers = [check_real("Each of values", value) for value in values]
            settings = [(format_label(v), np.full(len(x), v)) for v in numbers]
        return [
            Arm(label, self.is_known, self._encode_inputs({name: column}))
            for label, column in settings
        ]


def _find_regressors(encoder: Encoder, term: str) -> list[Regressor]:
    """Return the regressors that `term` names: as a column, a term or an input."""
    spec = encoder.design_spec
    regressors = [r for r in encoder.regressors if spec.columns[r.column]]
    if not regressors:
        raise LotusError(f"The model has no regressors. Mark term={term!r} with f().")
    by_input = [
        r
        for r in regressors
        if [spec.factors[p.factor].inputs for p in spec.columns[r.column]] == [(term,)]
    ]
    matches = (
        [r for r in regressors if r.name == term]
        or [r for r in regressors if r.term in (term, f"C({term})")]
        or [r for r in by_input if r.term == by_input[0].term]
    )
    if not matches:
        labels = dict.fromkeys(label for r in regressors for label in (r.term, r.name))
        check_choice("term", term, list(labels))
    return matches
