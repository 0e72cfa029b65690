"""Encode new data as the training data were encoded."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from lotustree.errors import LotusError, warn
from lotustree.formula.design_spec import ColumnComponent, DesignSpec, Factor
from lotustree.formula.factors import (
    compute_encoded_columns,
    encode_dates,
    encode_levels,
    encode_numbers,
    read_factor_values,
)
from lotustree.formula.frames import FrameReader
from lotustree.formula.messages import format_values
from lotustree.formula.numeric_response import (
    FamilySpec,
    read_event_counts,
    read_numeric_response,
)
from lotustree.formula.offsets import read_offsets, resolve_offset_arguments
from lotustree.formula.variables import Level, Regressor, Variable


@dataclass(frozen=True)
class Encoded:
    """The encoded rows of a DataFrame, in input order.

    Attributes
    ----------
    columns : ndarray
        ``columns[column, row]``, with NaN for missing values. The regressors
        come first, in design matrix order.
    y : ndarray
        An index into `Encoder.classes` or a numeric response; NaN if missing.
    counts, sampling_weights, offset : ndarray or None
        Never NaN: a missing value in a row without a response becomes 0.
    index : Index
        The index of the input DataFrame.
    notes : tuple of str
        Notes on these rows for the summary.
    source : DataFrame or None
        In training, a copy of the inputs that cannot be recovered from `columns`,
        for plots.
    clusters : ndarray of int, or None
        Each row's cluster code, which a fit with `groups` attaches.
    log_exposure : ndarray or None
        The part of `offset` that comes from the exposure.
    is_expanded : bool
        Whether the input was a table of counts. Its rows then appear twice: first
        as the events, and then as the non-events.
    """

    columns: np.ndarray
    y: np.ndarray
    counts: np.ndarray | None
    sampling_weights: np.ndarray | None
    offset: np.ndarray | None
    index: pd.Index
    notes: tuple[str, ...] = ()
    source: pd.DataFrame = None
    clusters: np.ndarray | None = None
    log_exposure: np.ndarray | None = None
    is_expanded: bool = False

    @property
    def used(self) -> np.ndarray:
        """Whether each row has a response and a count."""
        return ~np.isnan(self.y) & (True if self.counts is None else self.counts > 0)

    def get_counts(self) -> np.ndarray:
        """Return each row's frequency weight, which is 1 by default."""
        return np.ones(len(self.y)) if self.counts is None else self.counts

    def take_rows(self, rows: np.ndarray) -> Encoded:
        """Return the rows at the indices `rows`."""
        arrays: dict[str, Any] = {
            name: values.take(rows, axis=-1)
            for name, values in vars(self).items()
            if isinstance(values, np.ndarray)
        }
        source = None if self.source is None else self.source.take(rows)
        return replace(
            self,
            **arrays,
            index=self.index[rows],
            source=None if source is None else source.reset_index(drop=True),
            is_expanded=False,
        )

    def get_input_rows(self) -> Encoded:
        """Return one row for each row of the input."""
        return self.take_rows(np.arange(len(self.y) // 2)) if self.is_expanded else self

    def expand_counts(self, events: np.ndarray, non_events: np.ndarray) -> Encoded:
        """Give each row both responses, with these counts times its frequency."""
        expanded = self.take_rows(np.tile(np.arange(len(events)), 2))
        is_missing = np.tile(np.isnan(events + non_events), 2)
        counts = np.where(is_missing, 0.0, np.append(events, non_events))
        return replace(
            expanded,
            y=np.where(is_missing, np.nan, np.repeat([1.0, 0.0], len(events))),
            counts=counts if expanded.counts is None else counts * expanded.counts,
            is_expanded=True,
        )

    def replace_offsets(
        self, design_spec: DesignSpec, offset: Any, exposure: Any
    ) -> Encoded:
        """Return the training rows with another `offset` or `exposure`, if given."""
        if offset is None and exposure is None:
            return self
        rows = self.get_input_rows()
        log_exposure = 0.0 if rows.log_exposure is None else rows.log_exposure
        if offset is None and design_spec.has_offset and rows.offset is not None:
            offset = rows.offset - log_exposure
        if exposure is None and design_spec.has_exposure:
            exposure = np.exp(log_exposure)
        if isinstance(offset, str) or isinstance(exposure, str):
            raise LotusError("offset= or exposure= names a column, so pass data too")
        offsets, _ = read_offsets(
            FrameReader(pd.DataFrame(index=rows.index)),
            *resolve_offset_arguments(design_spec, offset, exposure),
            np.ones(len(rows.y), bool),
        )
        return replace(self, offset=np.resize(np.asarray(offsets), len(self.y)))


@dataclass(frozen=True)
class Encoder:
    """The encoding learned from the training data. It holds no rows.

    Attributes
    ----------
    formula, response : str
    classes : tuple
        The non-event and the event, or all classes with the reference first. A numeric
        response has none.
    variables, regressors : tuple
        The split variables and the design matrix columns, in formula order.
    roles : dict
        The marker of each term, usable or not.
    notes : tuple of str
        Notes on excluded or suspect variables.
    design_spec : DesignSpec
        How each encoded column is computed.
    response_factor : Factor
        How the response is computed, or the events of a table of counts.
    non_event_factor : Factor or None
        How the non-events of a table of counts are computed.
    family : FamilySpec
    shared_terms : tuple of str
        The terms in ``shared()``.
    freq_weights, sampling_weights : str or None
        Their columns, if they were given by name.
    label_notes : dict
        Maps each note that quotes labels to their variable, for redaction.
    functions : dict
        The user-defined functions in the formula. They are not saved.
    formula_columns : tuple
        The entries of `design_spec.columns` that define the formula's own regressors,
        before a preset derives others. They are not saved.
    """

    formula: str
    response: str
    classes: tuple[Level, ...]
    variables: tuple[Variable, ...]
    regressors: tuple[Regressor, ...]
    roles: dict[str, str]
    notes: tuple[str, ...]
    design_spec: DesignSpec
    response_factor: Factor
    non_event_factor: Factor | None = None
    family: FamilySpec = field(default_factory=FamilySpec)
    shared_terms: tuple[str, ...] = ()
    freq_weights: str | None = None
    sampling_weights: str | None = None
    label_notes: dict[str, str] = field(default_factory=dict)
    functions: dict[str, Any] = field(default_factory=dict, metadata={"saved": False})
    formula_columns: tuple[tuple[ColumnComponent, ...], ...] = field(
        default=(), compare=False, metadata={"saved": False}
    )

    @property
    def response_factors(self) -> tuple[Factor, ...]:
        """`response_factor`, and any `non_event_factor`."""
        return tuple(filter(None, (self.response_factor, self.non_event_factor)))

    def transform(
        self,
        data: Any,
        *,
        response: bool = False,
        offset: Any = None,
        exposure: Any = None,
        keeps_source: bool = False,
    ) -> Encoded:
        """Encode new data with the training levels and statistics.

        With `response`, also read the response and any weight columns present.
        `offset` and `exposure` override the model's columns. `keeps_source` sets
        `Encoded.source`, which rows that will be fitted need.
        """
        inputs = self.design_spec.inputs
        # Format 1 models learned their thresholds from exactly widened float32.
        reader = FrameReader(
            data, {name for name in inputs if inputs[name].storage == "narrow"}
        )
        values, unseen = [], {}
        for factor in self.design_spec.factors:
            factor_values, unseen_labels = self.encode_factor(factor, reader)
            values.append(factor_values)
            if unseen_labels:
                unseen[factor.name] = (
                    f"{factor.name} has {format_values(unseen_labels)}"
                )
        columns = compute_encoded_columns(self.design_spec, values, reader.row_count)
        if self.design_spec.imputation is not None:
            self.design_spec.imputation.impute_columns(columns)
        if self.design_spec.output_columns is not None:
            columns = columns[list(self.design_spec.output_columns)]
        responses = self._encode_responses(reader) if response else []
        y = np.sum(responses, axis=0) if response else np.full(reader.row_count, np.nan)
        required_mask = ~np.isnan(y) if response else np.ones(reader.row_count, bool)
        counts, weights = (
            reader.read_weights(name, argument, required_mask)
            if response and name is not None and name in reader
            else None
            for argument, name in (
                ("freq_weights", self.freq_weights),
                ("sampling_weights", self.sampling_weights),
            )
        )
        offset, exposure = resolve_offset_arguments(self.design_spec, offset, exposure)
        offset, log_exposure = read_offsets(reader, offset, exposure, required_mask)
        notes: tuple[str, ...] = ()
        if unseen:
            notes = (
                "Levels that were not seen in training count as missing: "
                f"{'; '.join(unseen.values())}.",
            )
            warn(notes[0])
        source = self.copy_source_columns(reader) if keeps_source else None
        encoded = Encoded(
            columns,
            y,
            counts,
            weights,
            offset,
            reader.index,
            notes,
            source,
            log_exposure=log_exposure,
        )
        return encoded.expand_counts(*responses) if responses[1:] else encoded

    def copy_source_columns(self, reader: FrameReader) -> pd.DataFrame:
        """Copy the input columns that cannot be recovered from the encoded ones."""
        source_columns = {
            name: reader[name].array
            for index, factor in enumerate(self.design_spec.factors)
            if factor.code or self.design_spec.find_factor_column(index) is None
            for name in factor.inputs
        }
        return pd.DataFrame(source_columns, pd.RangeIndex(reader.row_count), copy=True)

    def encode_factor(
        self, factor: Factor, reader: FrameReader
    ) -> tuple[np.ndarray, list]:
        """Return a factor's numbers or level codes, and its unseen labels."""
        raw_values = read_factor_values(
            factor, reader, self.design_spec.inputs, self.functions
        )
        if (raw_values.shape[1:] or (1,)) != (factor.width,):
            raise LotusError(f"{factor.name} must evaluate to {factor.width} columns")
        if factor.has_levels and not factor.levels:  # see `export.redaction`
            return np.full(reader.row_count, -1), []
        if factor.has_levels:
            return encode_levels(factor, raw_values, self.design_spec.inputs)
        if factor.kind == "date":
            return encode_dates(factor, raw_values, self.design_spec.inputs), []
        return encode_numbers(raw_values, factor.name, None), []

    def _encode_responses(self, reader: FrameReader) -> list[np.ndarray]:
        """Return the response, or the counts of events and of non-events."""
        factors, inputs = self.response_factors, self.design_spec.inputs
        columns = [
            read_factor_values(f, reader, inputs, self.functions) for f in factors
        ]
        if self.non_event_factor is not None:
            return [
                read_event_counts(c, f.name)
                for c, f in zip(columns, factors, strict=True)
            ]
        (raw_values,) = columns
        if not self.classes:
            return [read_numeric_response(raw_values, self.response, self.family)]
        codes, unseen_labels = encode_levels(
            self.response_factor, raw_values, self.design_spec.inputs
        )
        if unseen_labels:
            raise LotusError(
                f"the response {self.response} has {format_values(unseen_labels)}, but "
                f"the model knows only {format_values(self.classes)}"
            )
        return [np.where(codes < 0, np.nan, codes.astype(float))]
