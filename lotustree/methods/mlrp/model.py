"""The entry point of MLRP."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np

from lotustree.errors import LotusError
from lotustree.formula.encoder import Encoded, Encoder
from lotustree.formula.limits import MAX_MLRP_PARAMETERS
from lotustree.formula.missing import drop_incomplete_rows
from lotustree.methods.base import TreeModel, aggregate_encoded_rows, record_fit_call
from lotustree.methods.foreign_arguments import reject_foreign_arguments
from lotustree.methods.mlrp.estimator import MLRPEstimator, MLRPTraining
from lotustree.methods.mlrp.missing import impute_covariates
from lotustree.methods.mlrp.results import MLRPResults
from lotustree.methods.mlrp.search.design import WhitenedDesign, make_whitened_design
from lotustree.methods.mlrp.search.growth_path import (
    FitParameters,
    GrowthPath,
)
from lotustree.methods.mlrp.search.stepwise import grow_best_first
from lotustree.reporting.records import PruningPath
from lotustree.results.options import (
    check_choice,
    check_integer,
    check_real,
    make_fit_options,
)
from lotustree.results.selection import (
    check_selection,
    draw_half_counts,
    resolve_selection,
)
from lotustree.tree.aggregation import AggregatedData
from lotustree.tree.structure import MAX_DEPTH


class MLRP(TreeModel):
    """A tree for a response with several classes, not yet fitted. See `mlrp`."""

    @reject_foreign_arguments
    @record_fit_call
    def fit(
        self,
        dimensions: int | None = None,
        min_leaf: int = 5,
        max_depth: int = 30,
        split_penalty: float | str = "search",
        smoothing: float = 1.0,
        missing: Literal["regression", "drop", "impute"] = "regression",
        *,
        selection: Literal["auto", "bootstrap", "honest", "ignore"] = "auto",
        n_boot: int | None = None,
        seed: int = 0,
        n_jobs: int | None = -1,
        progress: bool | None = None,
    ) -> MLRPResults:
        """Grow the tree best split first, and keep the step with the lowest AIC.

        Parameters
        ----------
        dimensions : int, optional
            The dimension of the model space. The default and maximum is the number
            of classes minus 1. With fewer, the class points are estimated.
        min_leaf : int
            The minimum number of rows in a leaf.
        max_depth : int
            The maximum depth of a node. The root has depth 0.
        split_penalty : "search" or float
            The number of parameters that a split adds in the AIC, beyond its new
            leaf's coordinates. ``"search"`` is the log of the number of candidate
            splits. 0 is Ninaber's criterion, which overfits.
        smoothing : float
            The pseudo-count added to each node, distributed by its parent's class
            probabilities, for the reported estimates. The search does not use it.
        missing : {"regression", "drop", "impute"}
            How a missing covariate is treated. Under ``"regression"`` incomplete rows
            are predicted by a model with regression imputation and indicators, and
            `params` come from the complete rows if those are enough. ``"drop"`` fits
            only the complete rows, and ``"impute"`` all rows with mean imputation;
            both predict with the means.
        selection : {"auto", "bootstrap", "honest", "ignore"}
            How standard errors allow for the choice of splits. ``"auto"`` adds each
            split's estimated selection bias. ``"bootstrap"`` also calibrates them by
            regrowing the tree. ``"honest"`` estimates on a held-out half of the rows.
        n_boot : int, optional
            The number of resamples. With it, ``"auto"`` is ``"bootstrap"``.
        seed : int
            For the halves and resamples. The search itself is deterministic.
        n_jobs : int or None
            The number of cores for resamples, or -1 for all.
        progress : bool, optional
            Show a progress bar. By default only long interactive resampling does.

        Returns
        -------
        MLRPResults
        """
        class_count = len(self._encoder.classes)
        if isinstance(split_penalty, str):
            check_choice("split_penalty, if not a number,", split_penalty, ["search"])
            penalty = None
        else:
            penalty = check_real("split_penalty", split_penalty, 0, 1e15)
        n_boot = check_selection(selection, n_boot)
        options = make_fit_options(seed=seed, n_jobs=n_jobs, progress=progress)
        parameters = FitParameters(
            class_count,
            self._resolve_dimensions(dimensions),
            check_integer("min_leaf", min_leaf, 1),
            check_integer("max_depth", max_depth, 0, MAX_DEPTH),
            penalty,
            check_real("smoothing", smoothing, 0, 1e15),
            check_choice("missing", missing, ("regression", "drop", "impute")),
            resolve_selection(selection, n_boot),
            n_boot,
            options.seed,
        )
        self._check_parameter_count(parameters)
        encoder, encoded = self._encoder, self._encoded
        if missing == "drop":
            encoded = drop_incomplete_rows(encoder, encoded)
        sample = self._aggregate_rows(encoded)
        if missing == "regression":
            encoder, encoded = impute_covariates(encoder, encoded, sample)
        if encoder is not self._encoder:
            sample = aggregate_encoded_rows(encoder, encoded, "data")[0]
        if selection == "honest":
            search_counts, estimation_counts = draw_half_counts(sample, options.seed)
            encoded = replace(encoded, counts=search_counts)
            sample = aggregate_encoded_rows(encoder, encoded, "data")[0]
        design = make_whitened_design(sample, class_count)
        growth = self._grow_tree(encoder, encoded, sample, design, parameters)
        aic = growth.aic
        chosen_step = int(np.argmax(aic <= aic.min() * (1 + 1e-12)))
        leaf_counts = np.arange(1, len(aic) + 1)
        path = PruningPath(leaf_counts, growth.deviance, chosen_step, "AIC", aic=aic)
        training = MLRPTraining(
            encoded,
            sample,
            growth.subtrees,
            design,
            parameters,
            growth,
            search_sample=sample,
            workers=options.workers,
            model=self,
        )
        estimator = MLRPEstimator(encoder, training, path)
        if selection == "honest":
            encoded = replace(encoded, counts=estimation_counts)
            estimator = estimator.refit_rows(encoded, "honest")
        return MLRPResults(estimator)

    def _grow_tree(
        self,
        encoder: Encoder,
        rows: Encoded,
        sample: AggregatedData,
        design: WhitenedDesign,
        parameters: FitParameters,
    ) -> GrowthPath:
        """Grow with the classes in an order that does not depend on the reference.

        The order can determine the local maximum that the class points converge to,
        and break ties between level subsets of a factor with many levels.
        """
        class_ranks = np.argsort(
            np.argsort([repr(label) for label in self._encoder.classes])
        )
        if (np.diff(class_ranks) < 0).any():
            y = rows.y.copy()
            is_observed = ~np.isnan(y)
            y[is_observed] = class_ranks[y[is_observed].astype(np.int64)]
            sample = aggregate_encoded_rows(encoder, replace(rows, y=y), "data")[0]
            design = make_whitened_design(sample, len(class_ranks))
        growth = grow_best_first(sample, design, parameters)
        return replace(
            growth, classes=tuple(points[class_ranks] for points in growth.classes)
        )

    def _resolve_dimensions(self, dimensions: Any) -> int:
        max_dimensions = len(self._encoder.classes) - 1
        if dimensions is None:
            return max_dimensions
        if check_integer("dimensions", dimensions, 1) > max_dimensions:
            raise LotusError(
                f"dimensions must be at most {max_dimensions}, the number of classes "
                f"in {self._encoder.response} minus 1, not {dimensions}."
            )
        return int(dimensions)

    def _check_parameter_count(self, parameters: FitParameters) -> None:
        class_count, covariate_count = (
            parameters.n_classes,
            len(self._encoder.regressors),
        )
        if (class_count - 1) * covariate_count > MAX_MLRP_PARAMETERS:
            raise LotusError(
                f"{covariate_count} covariates and {class_count} classes need more "
                f"slopes than the limit of {MAX_MLRP_PARAMETERS:,}. Mark fewer "
                "variables with n(), f() or b(); the others can still split."
            )
        if (
            parameters.reduced
            and class_count * parameters.dimensions > MAX_MLRP_PARAMETERS
        ):
            raise LotusError(
                f"With {class_count} classes, dimensions can be at most "
                f"{MAX_MLRP_PARAMETERS // class_count}, not {parameters.dimensions}. "
                "Use dimensions=None for the full model space."
            )


@reject_foreign_arguments
def mlrp(
    formula: str,
    data: Any,
    *,
    reference: Any = None,
    freq_weights: Any = None,
    eval_env: Any = 0,
) -> MLRP:
    """Set up a multinomial logistic regression with recursive partitioning.

    Ninaber's model embeds a tree's nodes and the response's classes in one
    space. A class's probability is proportional to ``exp(-d**2)``, where d is
    the distance from its point to the subject's.

    Parameters
    ----------
    formula : str
        Such as ``"species ~ pl + pw + f(sl)"``. An unmarked column only splits.
        ``f(x)`` is a linear covariate, with the same slopes in every leaf, and
        ``n(x)`` and ``b(x)`` are covariates that may split too, as are the main
        effects of ``x * g``. In ``"species ~ sl | pl + pw"``, covariates precede
        ``|`` and split variables follow it.
    data : DataFrame
        Rows with no response are dropped. Other missing values are allowed.
    reference : label, optional
        The class at the origin, against which log-odds are taken. By default
        the first in sorted order, or a categorical's first; of no and yes, no.
    freq_weights : str or array, optional
        The integer frequency of each row.
    eval_env : int or patsy.EvalEnvironment
        Where the formula finds functions; 0 is the caller's frame.

    Returns
    -------
    MLRP
        Call its `fit`.

    Examples
    --------
    >>> from lotustree import datasets, mlrp
    >>> mlrp("species ~ .", datasets.iris()).fit().leaves
    [2, 7, 12, 13]
    """
    return MLRP(
        formula,
        data,
        eval_env,
        multiclass=True,
        reference=reference,
        freq_weights=freq_weights,
        split_only=True,
    )
