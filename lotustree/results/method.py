"""The functions that a method supplies to report and export its record."""

from collections.abc import Callable
from dataclasses import dataclass

from lotustree.export.sql.query import QueryBuilder
from lotustree.formula.variables import Regressor
from lotustree.reporting.summary import SummarySections
from lotustree.results.record import FittedModel


@dataclass(frozen=True, kw_only=True)
class Method[M: FittedModel]:
    """A method's record class, and the functions that read such a record.

    Attributes
    ----------
    name : str
        The "method" value of a saved file.
    record_type : type
    check_model : callable
        Raises `CorruptFileError` if the method's own fields are invalid.
    make_summary_sections : callable
        After the record, it takes the `detail` and `alpha` of `summary`.
    format_leaf_lines : callable
        Describes the leaf at a node index in a few short lines, for `plot_tree`.
    format_sql_scores : callable
        Returns the SQL of the log-odds without the offset, or of each class's.
    format_tree_legend : callable
        Explains the nodes' lines under the tree plot.
    format_split_lines : callable
        Describes the split at a node index, for `plot_tree`.
    select_leaf_regressors : callable
        Returns the regressors that `format_leaf_lines` names, the main one first.
    """

    name: str
    record_type: type[M]
    check_model: Callable[[M], None]
    make_summary_sections: Callable[[M, bool, float], SummarySections]
    format_leaf_lines: Callable[[M, int], list[str]]
    format_sql_scores: Callable[[M, QueryBuilder], list[str]]
    format_tree_legend: Callable[[M], str]
    format_split_lines: Callable[[M, int], list[str]] = lambda model, node_index: []
    select_leaf_regressors: Callable[[M, int], list[Regressor]] = (
        lambda model, node_index: []
    )
