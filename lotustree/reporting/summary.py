"""The `Summary` class, and the summary sections common to all methods."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from lotustree.inference.intervals import UncertainEstimates
from lotustree.reporting.conditions import format_label
from lotustree.reporting.document import (
    Block,
    KeyValueList,
    Notes,
    Row,
    Table,
    format_list,
    truncate_text,
)
from lotustree.reporting.numbers import (
    format_count,
    format_deviance,
    format_estimate,
    format_number,
    format_pvalue,
    format_quantity,
)
from lotustree.reporting.records import PruningPath, TreeDescription
from lotustree.reporting.renderers import (
    render_csv,
    render_html,
    render_latex,
    render_text,
)
from lotustree.reporting.separation import describe_profiled_rows
from lotustree.reporting.text_tree import format_node_mean

_ROLE_DESCRIPTIONS = {
    "n": "split and fit",
    "b": "split and fit, nominal",
    "f": "fit only",
    "s": "split only",
    "o": "split only, ordinal",
    "c": "split only, nominal",
}
_PRUNING_HEADERS = {
    "score_se": "std err",
    "vs_root": "vs 1 leaf",
    "vs_root_se": "std err",
    "aic": "AIC",
}


@dataclass(frozen=True, repr=False)
class Summary:
    """A report that renders as text, HTML, LaTeX or CSV."""

    title: str
    blocks: Sequence[Block]

    def as_text(self) -> str:
        """Return the summary as text of 80 columns."""
        return render_text(self.title, self._get_nonempty_blocks())

    def as_html(self) -> str:
        """Return the summary as an HTML fragment."""
        return render_html(self.title, self._get_nonempty_blocks())

    def as_latex(self) -> str:
        """Return the summary as a LaTeX fragment that requires no package."""
        return render_latex(self.title, self._get_nonempty_blocks())

    def as_csv(self) -> str:
        """Return the summary as CSV, with ``'`` before any spreadsheet formula."""
        return render_csv(self.title, self._get_nonempty_blocks())

    @property
    def tables(self) -> list[SummaryTable]:
        """The opening lines, and then each table in the order shown."""
        return [
            SummaryTable(self.title, [block])
            for block in self.blocks
            if isinstance(block, KeyValueList | Table)
        ]

    def _get_nonempty_blocks(self) -> list[Block]:
        return [b for b in self.blocks if not isinstance(b, Notes) or b.items]

    def __repr__(self) -> str:
        return self.as_text()

    def _repr_html_(self) -> str:
        return self.as_html()


class SummaryTable(Summary):
    """One table of a summary, which renders in the same formats."""

    @property
    def data(self) -> list[list[str]]:
        """The rows of cells, after any header, as in statsmodels' `SimpleTable`."""
        (block,) = self.blocks
        if isinstance(block, Table):
            return [list(block.header), *(list(row.cells) for row in block.rows)]
        assert isinstance(block, KeyValueList)
        return [list(item) for item in block.items]


@dataclass(frozen=True)
class SummarySections:
    """The method-specific sections of a summary.

    Attributes
    ----------
    method : sequence of (str, str)
        Keys and values that describe the method; they follow those of the data.
    tree : Table
    estimates : sequence of Block
    diagnostics : sequence of str
        The items under the heading "Cautions".
    details : sequence of Block
        Shown after the diagnostics if ``detail=True``.
    unsplit_deviance : float or None
        The root's deviance, if it can differ from the pruning path's. NaN omits it.
    drops_incomplete_rows : bool
        Whether rows with a missing regressor were left out.
    """

    title: str
    method: Sequence[tuple[str, str]]
    tree: Table
    estimates: Sequence[Block]
    diagnostics: Sequence[str] = ()
    details: Sequence[Block] = ()
    unsplit_deviance: float | None = None
    drops_incomplete_rows: bool = False


def describe_data(
    description: TreeDescription,
    roles: Mapping[str, str],
    drops_incomplete_rows: bool = False,
) -> list[tuple[str, str]]:
    """Return the summary's Response, Rows and Roles entries."""
    node_counts = description.node_counts
    labels = [format_label(label) for label in description.classes]
    name, class_counts = format_label(description.response), node_counts.class_counts[0]
    input_count, nobs = node_counts.input_row_count, class_counts.sum()
    if description.is_binary:
        event = f"the event is {name} = {labels[1]}"
        if description.is_count_table:
            event = f"{labels[1]} counts the events, and each trial is a row"
        weighting = "weighted rate " * node_counts.is_weighted
        response = (
            f"{name}; {event} "
            f"({format_count(class_counts[1])} of {format_count(nobs)} rows, "
            f"{weighting}{format_node_mean(description, 0)})"
        )
    elif not labels:
        response = (
            f"{name}; {description.mean_label} {format_node_mean(description, 0)}"
        )
    else:
        classes = [
            f"{label} ({format_count(count)})"
            for label, count in zip(labels, class_counts, strict=True)
        ]
        response = f"{name}, with the classes {format_list(classes)}"
    rows = f"{format_count(input_count)} given, {format_count(nobs)} used"
    if input_count > nobs:
        cause = "response or regressor" if drops_incomplete_rows else "response"
        rows += f" ({format_count(input_count - nobs)} with a missing {cause})"
    rows += f", {format_count(node_counts.incomplete_row_count)} incomplete"
    role_text = "; ".join(
        f"{meaning} ({role}): {format_list(names, 6)}"
        for role, meaning in _ROLE_DESCRIPTIONS.items()
        if (names := [format_label(name) for name in roles if roles[name] == role])
    )
    return [("Response", response), ("Rows", rows), ("Roles", role_text or "-")]


def describe_tree_size(
    path: PruningPath, deviance: float, unsplit_deviance: float | None = None
) -> list[tuple[str, str]]:
    """Return the summary's Size, Deviance and Pruning score entries."""
    size = format_quantity(path.n_leaves[path.chosen], "leaf", "leaves")
    if path.is_manually_pruned:
        size += ", set by prune()"
    elif path.is_sized_by_tests:
        size += ", chosen by the split tests"
    elif not path.scored_by:
        size += ", not pruned" * bool(path.n_leaves[path.chosen] > 1)
    elif len(path.n_leaves) > 1:
        size += f" of {format_count(path.n_leaves[-1])} grown"
        size += f", chosen by {path.scored_by}"
        size += f" with se_rule={path.se_rule:g}" if path.se_rule else ""
    deviance_text = format_deviance(deviance)
    if unsplit_deviance is None:
        unsplit_deviance = path.deviance[0]
    if path.chosen and not np.isnan(unsplit_deviance):
        deviance_text += f" ({format_deviance(unsplit_deviance)} with no split)"
    entries = [("Size", size), ("Deviance", deviance_text)]
    if (scores := path.scores) is not None and not path.is_sized_by_tests:
        score = scores.score[path.chosen]
        score_text = f"{format_number(score)} (held-out deviance per row)"
        if path.chosen:
            difference = score - scores.score[0]
            score_text += (
                f"; {format_number(abs(difference))} "
                f"{'above' if difference > 0 else 'below'} the unsplit model's, "
                f"std err {format_number(scores.loss_difference_se[path.chosen])}"
            )
        entries.append(("Pruning score", score_text))
    return entries


def explain_single_leaf(path: PruningPath, root_note: str) -> list[tuple[str, str]]:
    """Return the summary's No split entry, if the tree has one leaf."""
    if path.n_leaves[path.chosen] > 1:
        return []
    if path.is_manually_pruned:
        reason = "prune() selected the root alone"
    elif path.is_sized_by_tests or len(path.n_leaves) == 1:
        reason = f"the search stopped at the root ({root_note})"
    elif path.scored_by:
        reason = f"no larger tree scored better by {path.scored_by}"
        reason += ", beyond the margin of se_rule" * bool(path.se_rule)
    else:
        reason = "no split improved the fit"
    return [("No split", reason)]


def check_held_out_gain(
    path: PruningPath, baseline_name: str = "a single logistic model"
) -> list[str]:
    """Return a diagnostic unless the tree beats the root by two standard errors.

    `baseline_name` describes the root's model in the message.
    """
    if not path.chosen or path.aic is not None or path.is_sized_by_tests:
        return []
    if path.scores is None:
        return ["The tree was not pruned on held-out rows, so it may overfit."]
    gain = path.scores.score[0] - path.scores.score[path.chosen]
    if gain <= 0:
        return [f"On held-out rows this tree does no better than {baseline_name}."]
    if gain < 2 * path.scores.loss_difference_se[path.chosen]:
        return [
            f"The tree's gain over {baseline_name} is less than two standard errors, "
            "so its splits may be spurious."
        ]
    return []


def check_cluster_support(estimates: UncertainEstimates) -> list[str]:
    """Return a diagnostic if some `estimates` have about one degree of freedom."""
    if not (count := int(np.sum(estimates.df < 1.5))):
        return []
    return [
        f"Only one or two clusters inform {format_quantity(count, 'coefficient')}, "
        "with df near 1. Such intervals are wide, and with one cluster they cannot "
        "measure the variation between clusters."
    ]


def format_leaf_list(node_numbers: np.ndarray) -> str:
    """Format `node_numbers` as ``leaf 4`` or ``leaves 4, 5 and 7``."""
    names = [str(number) for number in np.sort(node_numbers)]
    return f"{'leaves' if names[1:] else 'leaf'} {format_list(names, 5)}"


def make_coefficient_table(
    title: str,
    terms: Sequence[str],
    estimates: UncertainEstimates,
    alpha: float,
    note: str = "",
    ratio_heading: str = "odds ratio",
) -> Table:
    """Tabulate `estimates` with their standard errors, tests and intervals.

    If `ratio_heading` is not empty and there is a slope, the last three columns have
    the slopes' exponentials with their limits. Otherwise the limits are the estimates'.
    """
    params, bse = estimates.values, estimates.standard_errors
    z_values, pvalues = estimates.compute_statistics(), estimates.compute_pvalues()
    limits = estimates.compute_limits(alpha)
    with np.errstate(over="ignore"):
        ratios = np.exp([params, *limits])
    has_ratios = bool(ratio_heading) and any(term != "Intercept" for term in terms)
    has_df = bool(np.isfinite(estimates.df).any())
    header = ["", "coef", "std err"]
    header += ["t", "df", "P>|t|"] if has_df else ["z", "P>|z|"]
    header += [ratio_heading] * has_ratios
    header += [f"[{alpha / 2:.10g}", f"{1 - alpha / 2:.10g}]"]
    rows = []
    for j, term in enumerate(terms):
        cells = [
            format_label(term),
            format_estimate(params[j], bse[j]),
            format_estimate(bse[j], bse[j]),
            "" if np.isnan(z_values[j]) else f"{z_values[j]:.2f}",
            *[f"{estimates.df[j]:.1f}"] * has_df,
            format_pvalue(pvalues[j]),
        ]
        if not has_ratios:
            cells += [format_estimate(x, bse[j], decimals=3) for x in limits[:, j]]
        elif term == "Intercept":
            cells += [""] * 3
        else:
            resolution = min(float(ratios[0, j]) * float(bse[j]), ratios[1, j])
            cells += [format_estimate(x, resolution, decimals=3) for x in ratios[:, j]]
        rows.append(Row(cells))
    note = f"{note} {describe_profiled_rows(terms, estimates)}".strip()
    return Table(title, header, rows, note)


def make_pruning_table(path: PruningPath, max_rows: int = 60) -> Table:
    """Tabulate the subtrees of `path`.

    Past `max_rows`, keep a log-spaced subset and the selected subtree's neighbours.
    """
    subtree_count, note = len(path.n_leaves), ""
    indices = np.arange(subtree_count)
    if subtree_count > max_rows:
        spaced = np.geomspace(1, subtree_count, max_rows).round().astype(np.int64) - 1
        neighbours = np.clip(path.chosen + np.arange(-2, 3), 0, subtree_count - 1)
        indices = np.union1d(spaced, neighbours)
        note = f"pruning_table has all {format_count(subtree_count)} subtrees."
    columns = path.get_columns()
    del columns["n_leaves"], columns["chosen"]
    rows = []
    for index in indices:
        suffix = " (chosen)" if index == path.chosen else ""
        cells = [
            format_deviance(values[index])
            if name in ("deviance", "aic")
            else format_number(values[index])
            for name, values in columns.items()
        ]
        rows.append(Row([format_count(path.n_leaves[index]) + suffix, *cells]))
    header = ["leaves", *(_PRUNING_HEADERS.get(name, name) for name in columns)]
    return Table("Pruning", header, rows, note)


def make_input_notes(notes: Sequence[str], max_items: int | None = 6) -> Notes:
    """List the `notes` on the input data, counting those past `max_items`."""
    items = [truncate_text(format_label(note), 400) for note in notes]
    if max_items is not None and len(items) > max_items + 1:
        omitted_count = len(items) - max_items
        items[max_items:] = [f"summary(detail=True) has {omitted_count} more notes."]
    return Notes("Notes", items)
