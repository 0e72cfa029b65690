"""Validation of the arguments that users pass to `fit` and to results."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from lotustree.errors import LotusError
from lotustree.reporting.records import PruningPath
from lotustree.tree.held_out_scores import HeldOutScores
from lotustree.tree.parallel import ParallelConfig
from lotustree.tree.structure import MAX_DEPTH


@dataclass(frozen=True)
class FitOptions:
    """The checked arguments that the methods share.

    `cv` is None when a validation sample is used instead.
    """

    min_leaf: int | None
    max_depth: int
    cv: int | None
    se_rule: float
    seed: int
    workers: ParallelConfig

    def limit_folds_to_clusters(self, cluster_count: int) -> FitOptions:
        """Return options with no more folds than `cluster_count`, unless that is 0."""
        if not (self.cv and cluster_count):
            return self
        return replace(self, cv=min(self.cv, max(cluster_count, 2)))

    def choose_subtree(
        self,
        n_leaves: np.ndarray,
        deviance: np.ndarray,
        scores: HeldOutScores | None,
        require_improvement_over_root: bool = False,
    ) -> PruningPath:
        """Select a subtree by `scores`, or the largest if `scores` is None."""
        if scores is None:
            return PruningPath(n_leaves, deviance, len(n_leaves) - 1)
        scoring_method = (
            f"{self.cv}-fold cross-validation" if self.cv else "a validation sample"
        )
        selected_index = scores.choose_subtree(
            self.se_rule, require_improvement_over_root
        )
        return PruningPath(
            n_leaves,
            deviance,
            selected_index,
            scoring_method,
            scores,
            se_rule=self.se_rule,
        )


def make_fit_options(
    *,
    min_leaf: Any = None,
    max_depth: Any = 30,
    cv: Any = None,
    validation: Any = None,
    se_rule: Any = 0,
    seed: Any = 0,
    n_jobs: Any = -1,
    progress: Any = None,
) -> FitOptions:
    """Check the shared arguments of `fit`. The encoder checks `validation` itself."""
    n_jobs = None if n_jobs is None else check_integer("n_jobs", n_jobs, -math.inf)
    if n_jobs == 0:
        raise LotusError("n_jobs cannot be 0: use 1 for one core or -1 for all.")
    fold_count = None if cv is None else check_integer("cv", cv, 2)
    return FitOptions(
        None if min_leaf is None else check_integer("min_leaf", min_leaf, 1),
        check_integer("max_depth", max_depth, 0, MAX_DEPTH),
        fold_count if validation is None else None,
        check_real("se_rule", se_rule, 0),
        check_integer("seed", seed, 0),
        ParallelConfig(
            n_jobs, None if progress is None else check_boolean("progress", progress)
        ),
    )


def check_integer(
    name: str, value: Any, minimum: float, maximum: float = math.inf
) -> int:
    """Return an argument that must be an integer in [`minimum`, `maximum`]."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        # A non-integer number is a value error; anything else is a type error.
        error_type = LotusError if isinstance(value, Real) else TypeError
        raise error_type(f"{name} must be a whole number, not {value!r}.")
    _check_range(name, int(value), minimum, maximum)
    return int(value)


def check_real(
    name: str, value: Any, minimum: float = -math.inf, maximum: float = math.inf
) -> float:
    """Return an argument that must be a finite number in [`minimum`, `maximum`]."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    if not math.isfinite(value):
        raise LotusError(f"{name} must be finite, not {value}.")
    _check_range(name, float(value), minimum, maximum)
    return float(value)


def check_proportion(name: str, value: Any) -> float:
    """Return an argument that must lie strictly between 0 and 1, such as `alpha`."""
    if not 0 < check_real(name, value) < 1:
        raise LotusError(f"{name} must lie between 0 and 1, not {value}.")
    return float(value)


def check_boolean(name: str, value: Any) -> bool:
    """Return an argument that must be True or False."""
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def check_choice[T](name: str, value: Any, allowed: Sequence[T]) -> T:
    """Return an argument that must be in `allowed`: strings, or None."""
    if (value is None or isinstance(value, str)) and value in allowed:
        return allowed[allowed.index(value)]
    allowed_text = ", ".join(map(repr, allowed[:20])) + ", ..." * (len(allowed) > 20)
    raise LotusError(f"{name} must be one of {allowed_text}, not {value!r}.")


def _check_range(name: str, value: float, minimum: float, maximum: float) -> None:
    if value < minimum:
        raise LotusError(f"{name} must be at least {minimum}, not {value}.")
    if value > maximum:
        raise LotusError(f"{name} must be at most {maximum}, not {value}.")
