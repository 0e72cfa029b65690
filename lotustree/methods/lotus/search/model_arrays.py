"""The logistic models of a tree's nodes as flat arrays, and their evaluation."""

from typing import Any, NamedTuple

import numpy as np

from lotustree._jit.decorators import jit_entry_point, jit_inline

MODEL_DTYPE = np.dtype(
    [
        ("start", "i8"),  # slopes[start:stop] are its terms
        ("stop", "i8"),
        (
            "required_column",
            "i8",
        ),  # if missing, use the next model; or -1
        ("is_firth", "i8"),  # separated, so Firth's estimates are used
        ("is_converged", "i8"),
        ("intercept", "f8"),
        ("selection_score", "f8"),  # ranks the models of one node
    ]
)
# A term contributes slope * (clip(x, low, high) - mean), and 0 if x is missing.
SLOPE_DTYPE = np.dtype(
    [("column", "i8"), ("slope", "f8"), ("mean", "f8"), ("low", "f8"), ("high", "f8")]
)


class NodeModels(NamedTuple):
    """Each node's primary model, followed by its fallback models for missing values.

    `first` holds the index in `models` of each node's primary model.
    """

    first: np.ndarray
    models: np.ndarray
    slopes: np.ndarray

    def get_terms(self, model: int) -> np.ndarray:
        """Return the SLOPE_DTYPE records of a model's nonconstant terms."""
        return self.slopes[
            self.models["start"][model] + self.get_varying_indices(model)
        ]

    def get_varying_indices(self, model: int) -> np.ndarray:
        """Return the indices of a model's terms, except those clipped to 0."""
        record = self.models[model]
        terms = self.slopes[record["start"] : record["stop"]]
        low, mean = terms["low"], terms["mean"]
        return np.flatnonzero((low < terms["high"]) | (low != mean))

    def get_stop_indices(self) -> np.ndarray:
        """Return the exclusive end index of each node's models."""
        last = np.flatnonzero(self.models["required_column"] < 0)
        return last[np.searchsorted(last, self.first)] + 1

    def get_node_indices(self) -> np.ndarray:
        """Return each model's node index, for models ordered by `select_nodes`."""
        return np.repeat(
            np.arange(len(self.first)), self.get_stop_indices() - self.first
        )

    def select_nodes(self, nodes: np.ndarray) -> NodeModels:
        """Return a compact copy that holds only the models of `nodes`."""
        model_indices, first = _concatenate_ranges(
            self.first[nodes], self.get_stop_indices()[nodes]
        )
        models = self.models[model_indices]
        term_indices, start = _concatenate_ranges(models["start"], models["stop"])
        models["stop"] += start - models["start"]
        models["start"] = start
        return NodeModels(first, models, self.slopes[term_indices])

    def compute_linear_predictor(
        self, columns: np.ndarray, nodes: np.ndarray
    ) -> np.ndarray:
        """Return each row's log-odds under the model of its entry in `nodes`."""
        values = np.empty(len(nodes))
        _fill_linear_predictor(
            self.first, self.models, self.slopes, columns, nodes, values
        )
        return values


def _concatenate_ranges(
    start: np.ndarray, stop: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the concatenated ranges start:stop, and the offset of each."""
    sizes = stop - start
    first = np.cumsum(sizes) - sizes
    return np.arange(sizes.sum()) + np.repeat(start - first, sizes), first


@jit_inline
def compute_log_odds(
    models: Any, slopes: Any, model_index: int, columns: Any, row: int
) -> float:
    """Return a row's log-odds under the first usable model from `model_index` on."""
    while models[model_index].required_column >= 0 and np.isnan(
        columns[models[model_index].required_column, row]
    ):
        model_index += 1
    value = models[model_index].intercept
    for k in range(models[model_index].start, models[model_index].stop):
        term = slopes[k]
        x = columns[term.column, row]
        if x == x:
            x = term.low if x < term.low else term.high if x > term.high else x
            value += term.slope * (x - term.mean)
    return value


@jit_entry_point
def _fill_linear_predictor(
    first: Any, models: Any, slopes: Any, columns: Any, nodes: Any, values: Any
) -> None:
    for row in range(len(nodes)):
        values[row] = compute_log_odds(models, slopes, first[nodes[row]], columns, row)
