"""The options of the LOTUS algorithm, and the values that each preset gives them."""

from dataclasses import dataclass
from typing import Literal

MissingStrategy = Literal["complete_case", "regression", "drop"]


@dataclass(frozen=True, kw_only=True)
class AlgorithmOptions:
    """The components from which a variant of LOTUS is assembled.

    Attributes
    ----------
    split_selector : {"chi_square", "max_score"}
        What ranks the variables: the chi-square tests of Chan and Loh (2004), or
        a maximally selected score statistic.
    cut_search : {"quantiles", "scan"}
        The candidates: the central deciles, or the maxima of the score statistic.
    stopping_rule : {"tests", "se_rule", "improvement_over_root"}
        How the subtree is selected by default: by the split tests, or by held-out
        deviance. The last rule also requires it to improve on the root by one paired
        standard error.
    min_rows_per_parameter : int
        Sets the default `min_leaf`.
    missing_strategy : {"complete_case", "regression", "drop"}
        How rows with missing regressors are treated: left out of the node models only,
        imputed by linear regression, or left out altogether.
    penalty : {"none", "hierarchical_ridge"}
        The second shrinks each node's estimates toward its parent's.
    clip_regressors : bool
        Whether prediction clips each regressor to its range in the node.
    derive_terms : bool
        Whether highly skewed regressors are log-transformed.
    share_terms : bool
        Whether multiple models get terms for split-only factors. All nodes share
        their slopes, and those of the missing-value indicators.
    """

    split_selector: Literal["chi_square", "max_score"]
    cut_search: Literal["quantiles", "scan"]
    stopping_rule: Literal["tests", "se_rule", "improvement_over_root"]
    min_rows_per_parameter: int
    missing_strategy: MissingStrategy
    penalty: Literal["none", "hierarchical_ridge"]
    clip_regressors: bool
    derive_terms: bool
    share_terms: bool

    def __post_init__(self) -> None:
        uses_max_score = self.split_selector == "max_score"
        for is_set, is_supported, option, requirement in (
            (
                self.missing_strategy == "complete_case",
                not self.is_penalized,
                "missing_strategy",
                "no penalty",
            ),
            # The prior supplies the regressors' ranges.
            (self.clip_regressors, self.is_penalized, "clip_regressors", "a penalty"),
            (self.share_terms, self.is_penalized, "share_terms", "a penalty"),
            (self.share_terms, self.derive_terms, "share_terms", "derive_terms"),
            (self.cut_search == "scan", uses_max_score, "cut_search", "max_score"),
            (
                self.stopping_rule == "tests",
                uses_max_score,
                "stopping_rule",
                "max_score",
            ),
        ):
            if is_set and not is_supported:
                value = getattr(self, option)
                raise ValueError(f"{option}={value!r} requires {requirement}.")

    @property
    def is_penalized(self) -> bool:
        """Whether node models are fitted with a prior."""
        return self.penalty != "none"

    @property
    def imputes_missing(self) -> bool:
        """Whether the solver mean-imputes any NaN, which it does under a penalty."""
        return self.is_penalized


PRESETS = {
    "inference": AlgorithmOptions(
        split_selector="max_score",
        cut_search="scan",
        stopping_rule="tests",
        min_rows_per_parameter=5,
        missing_strategy="regression",
        penalty="none",
        clip_regressors=False,
        derive_terms=False,
        share_terms=False,
    ),
    "paper": AlgorithmOptions(
        split_selector="chi_square",
        cut_search="quantiles",
        stopping_rule="se_rule",
        min_rows_per_parameter=5,
        missing_strategy="complete_case",
        penalty="none",
        clip_regressors=False,
        derive_terms=False,
        share_terms=False,
    ),
    "accurate": AlgorithmOptions(
        split_selector="max_score",
        cut_search="scan",
        stopping_rule="improvement_over_root",
        min_rows_per_parameter=1,
        missing_strategy="regression",
        penalty="hierarchical_ridge",
        clip_regressors=True,
        derive_terms=True,
        share_terms=True,
    ),
}
