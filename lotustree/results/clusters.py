"""The `cov_type` and `groups` arguments, and the clusters of held-out rows."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from lotustree.errors import LotusError, warn
from lotustree.formula.frames import convert_to_dataframe, encode_clusters
from lotustree.reporting.numbers import format_count
from lotustree.results.options import check_choice
from lotustree.tree.aggregation import AggregatedData

type CovarianceType = Literal["nonrobust", "HC0", "cluster"]
# The `groups` of a table of counts whose rows are the clusters. New data lack it.
TABLE_ROW_COLUMN = "(table row)"


@dataclass(frozen=True)
class ClusterSpec:
    """The `count` of training clusters, and their `column` unless it was an array."""

    column: str | None
    count: int

    @classmethod
    def from_sample(cls, sample: AggregatedData, groups: Any) -> ClusterSpec | None:
        """Describe the `groups` of `sample`, or return None if it has none."""
        if groups is None:
            return None
        return cls(groups if isinstance(groups, str) else None, sample.cluster_count)

    def describe_covariance(self) -> str:
        """Return the summary's entry for the covariance."""
        return f"cluster (CR2 on {format_count(self.count)} clusters, t reference)"


def resolve_cov_type(cov_type: Any, groups: Any, is_weighted: bool) -> CovarianceType:
    """Validate `cov_type` and replace ``"auto"``; `is_weighted` requires a sandwich."""
    check_choice("cov_type", cov_type, ("auto", "nonrobust", "HC0", "cluster"))
    if groups is not None:
        if cov_type not in ("auto", "cluster"):
            raise LotusError(
                f"cov_type={cov_type!r} ignores clusters, but groups is given. Omit "
                "cov_type or groups."
            )
        return "cluster"
    if cov_type == "cluster":
        raise LotusError(
            'cov_type="cluster" needs groups: a column name, or an array of labels.'
        )
    if is_weighted and cov_type == "nonrobust":
        raise LotusError(
            'cov_type="nonrobust" is invalid under sampling_weights. Omit cov_type.'
        )
    return "HC0" if is_weighted or cov_type == "HC0" else "nonrobust"


def choose_sandwich(
    cov_type: Any, resolved: CovarianceType, sample: AggregatedData
) -> Any:
    """Return `resolved`, or under ``"auto"`` the sandwich that `sample` needs."""
    if cov_type != "auto" or resolved == "cluster" or not sample.has_unknown_variance:
        return resolved
    return "HC3" if sample.sampling_weights is None else "survey"


def _encode_groups(data: Any, groups: Any, is_used: np.ndarray) -> np.ndarray:
    frame = convert_to_dataframe(data)
    if isinstance(groups, str) and groups == TABLE_ROW_COLUMN and groups not in frame:
        groups = np.arange(len(frame))
    return encode_clusters(frame, groups, is_used)


def encode_training_clusters(data: Any, groups: Any, is_used: np.ndarray) -> np.ndarray:
    """Return the cluster codes of `data`; the rows in `is_used` need two or more."""
    clusters = _encode_groups(data, groups, is_used)
    if len(np.unique(clusters[is_used])) == 1:
        raise LotusError("groups has one value, but must have one for each cluster.")
    return clusters


def encode_held_out_clusters(
    spec: ClusterSpec | None,
    data: Any,
    is_used: np.ndarray,
    name: str,
    groups: Any = None,
) -> np.ndarray | None:
    """Return the cluster codes of `data`, or None to treat its rows as independent.

    `groups` defaults to the column in `spec`. `is_used` marks the rows that need a
    cluster, and `name` is the user's argument, for warnings.
    """
    if groups is None:
        if spec is None:
            return None
        if spec.column not in [TABLE_ROW_COLUMN, *convert_to_dataframe(data).columns]:
            cause = (
                "the model's groups were an array. Pass groups as a column name"
                if spec.column is None
                else f"it has no column {spec.column!r}. Add that column"
            )
            warn(f"Standard errors on {name} ignore clusters, because {cause}.")
            return None
        groups = spec.column
    clusters = _encode_groups(data, groups, is_used)
    if len(np.unique(clusters[is_used])) == 1:
        warn_of_single_cluster(name)
        return None
    return clusters


def warn_of_single_cluster(name: str) -> None:
    """Warn that the held-out rows in the argument `name` count as independent."""
    warn(
        f"All rows of {name} are in one cluster, so standard errors on them treat the "
        "rows as independent, and apply only to that cluster."
    )
