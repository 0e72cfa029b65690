"""The method-independent records that summaries and plots are built from."""

from dataclasses import dataclass

import numpy as np

from lotustree.formula.variables import Level, Variable
from lotustree.tree.held_out_scores import HeldOutScores
from lotustree.tree.structure import Tree


@dataclass(frozen=True)
class NodeCounts:
    """Counts of training rows. Every count is a sum of frequency weights.

    Attributes
    ----------
    class_counts : ndarray
        Indexed ``[node_index, class_index]``. In a binary model the event is class 1,
        and a numeric response has one class.
    has_missing : ndarray of bool
        Whether a node's primary split was undefined for some of its rows.
    input_row_count : float
        All input rows, including those with a missing response.
    incomplete_row_count : float
        The rows with an observed response and at least one missing predictor.
    response_means : ndarray or None
        By node, if the response is numeric or has sampling weights: its weighted mean,
        per unit of any exposure.
    is_weighted : bool
        Whether those means use sampling weights.
    """

    class_counts: np.ndarray
    has_missing: np.ndarray
    input_row_count: float
    incomplete_row_count: float
    response_means: np.ndarray | None = None
    is_weighted: bool = False


@dataclass(frozen=True)
class TreeDescription:
    """A tree with the names, labels and counts needed to display it."""

    tree: Tree
    variables: tuple[Variable, ...]
    response: str
    classes: tuple[Level, ...]
    node_counts: NodeCounts
    is_binary: bool
    has_exposure: bool = False
    is_count_table: bool = False

    @property
    def mean_label(self) -> str:
        """What `get_mean` is called; empty if the response has several classes."""
        if self.classes and not self.is_binary:
            return ""
        label = "rate" if self.is_binary or self.has_exposure else "mean"
        return "weighted " * self.node_counts.is_weighted + label

    def get_split_variable(self, node_index: int) -> Variable:
        """Return the variable of an internal node's primary split."""
        column = self.tree.splits["column"][self.tree.nodes["start"][node_index]]
        return next(v for v in self.variables if v.column == column)

    def get_mean(self, node_index: int) -> float:
        """Return a node's event rate or mean response, or 0 if it has no rows."""
        if (means := self.node_counts.response_means) is not None:
            return means[node_index]
        counts = self.node_counts.class_counts[node_index]
        return counts[1] / max(counts.sum(), 1)


@dataclass(frozen=True)
class PruningPath:
    """The nested subtrees in order of increasing size, and the selected one.

    Attributes
    ----------
    n_leaves, deviance : ndarray
        The leaf count and the training deviance of each subtree.
    chosen : int
        The index of the selected subtree.
    scored_by : str
        A phrase such as ``10-fold cross-validation``, ``a validation sample`` or
        ``AIC``; empty if the subtrees have no scores.
    scores : HeldOutScores or None
        The mean held-out deviance of each subtree.
    aic : ndarray or None
    se_rule : float
        The tolerance above the minimum score, in standard errors.
    is_manually_pruned : bool
        Whether `prune` selected the subtree.
    is_sized_by_tests : bool
        Whether the fit's size was set by tests. Its summary then reads no scores, so
        they and the larger subtrees can be computed on first use.
    """

    n_leaves: np.ndarray
    deviance: np.ndarray
    chosen: int
    scored_by: str = ""
    scores: HeldOutScores | None = None
    aic: np.ndarray | None = None
    se_rule: float = 0.0
    is_manually_pruned: bool = False
    is_sized_by_tests: bool = False

    def get_columns(self) -> dict[str, np.ndarray]:
        """Return the columns of `pruning_table`."""
        columns = {"n_leaves": self.n_leaves, "deviance": self.deviance}
        if self.scores is not None:
            columns["score"] = self.scores.score
            columns["score_se"] = self.scores.score_se
            columns["vs_root"] = self.scores.score - self.scores.score[0]
            columns["vs_root_se"] = self.scores.loss_difference_se
        if self.aic is not None:
            columns["aic"] = self.aic
        return {**columns, "chosen": np.arange(len(self.n_leaves)) == self.chosen}


@dataclass(frozen=True)
class LeafCurve:
    """A leaf's fitted mean over its range of the variable `name`.

    If there are `levels`, `mean` has one value for each.
    """

    name: str
    mean: np.ndarray
    levels: tuple[str, ...] = ()


@dataclass(frozen=True)
class AxisScale:
    """The axis of one variable.

    `values` are the limits of a continuous axis or, if `labels` is not empty, the
    encoded levels of a categorical one. If `is_truncated`, they exclude some rows.
    """

    name: str
    values: np.ndarray
    labels: tuple[str, ...]
    is_truncated: bool = False


@dataclass(frozen=True)
class CurveSeries:
    """A fitted curve and the binned observations to compare it with.

    Attributes
    ----------
    grid, mean, confidence_band : ndarray
        The x values, the fitted mean, and its lower and upper limits.
    bin_weights, bin_centres, observed : ndarray
        Per bin: the total weight, and the means of x and of the response. The latter
        is adjusted to the values at which the curve fixes the other terms.
    rug_values : list of ndarray
        The x values of the non-events and of the events, if the response is binary.
    """

    label: str
    grid: np.ndarray
    mean: np.ndarray
    confidence_band: np.ndarray
    bin_weights: np.ndarray
    bin_centres: np.ndarray
    observed: np.ndarray
    rug_values: list[np.ndarray]


@dataclass(frozen=True)
class CurvePanel:
    """A leaf's curves. If `has_fixed_terms`, other terms are fixed at leaf means."""

    node_index: int
    scales: tuple[AxisScale]
    series: list[CurveSeries]
    has_fixed_terms: bool

    @property
    def grids(self) -> tuple[np.ndarray]:
        """The x values of all series."""
        return (np.concatenate([series.grid for series in self.series]),)


@dataclass(frozen=True)
class ContourPanel:
    """A leaf's fitted mean over a grid of two variables.

    `points` has the coordinates of the non-events and of the events, or of all rows.
    """

    node_index: int
    scales: tuple[AxisScale, AxisScale]
    grids: tuple[np.ndarray, np.ndarray]
    mean: np.ndarray
    points: list[np.ndarray]
    has_fixed_terms: bool
