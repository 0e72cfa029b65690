"""The table of intervals for a tree's cuts."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from lotustree.formula.design_spec import DesignSpec
from lotustree.inference.cut_intervals import CutInterval
from lotustree.results.record import FittedModel


def make_cut_interval_frame(
    model: FittedModel, intervals: Sequence[CutInterval]
) -> pd.DataFrame:
    """Return `intervals` by heap number, in the units of their variables."""
    names = {variable.column: variable.name for variable in model.encoder.variables}
    numbers = model.tree.numbers[[interval.node_index for interval in intervals]]
    index = pd.Index(numbers, name="node")
    variables = [names[interval.column] for interval in intervals]
    frame = pd.DataFrame({"variable": pd.Series(variables, index, dtype=str)})
    for field in ("cut", "lower", "upper"):
        values = [
            _decode_value(model.encoder.design_spec, i.column, getattr(i, field))
            for i in intervals
        ]
        frame[field] = pd.Series(values, index, dtype=None if values else float)
    return frame


def _decode_value(
    design_spec: DesignSpec, column: int, value: float
) -> float | pd.Timestamp:
    """Return a date as a Timestamp, in its column's time zone if it has one."""
    factor = design_spec.get_column_factor(column)
    if factor.kind != "date" or math.isnan(value):
        return value
    timestamp = pd.Timestamp(np.datetime64(math.floor(value), "us"))
    for source in map(design_spec.inputs.__getitem__, factor.inputs):
        if source.value_type == "instant":
            return timestamp.tz_localize("UTC").tz_convert(source.zone or "UTC")
    return timestamp
