"""The entry point of LOTUS."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

from lotustree.errors import LotusError, warn
from lotustree.methods.base import (
    ClusterableModel,
    record_fit_call,
)
from lotustree.methods.decorators import (
    allow_for_overdispersion,
)
from lotustree.methods.foreign_arguments import reject_foreign_arguments
from lotustree.methods.lotus.data_checks import (
    check_confounding,
)
from lotustree.methods.lotus.estimator import LotusEstimator
from lotustree.methods.lotus.fixed_splits import (
    check_fixed_splits,
    resolve_fixed_splits,
)
from lotustree.methods.lotus.focus_terms import find_focus_columns, find_focus_variables
from lotustree.methods.lotus.leaf_model import SharedEffects
from lotustree.methods.lotus.preparation import (
    check_preset_support,
    prepare_search_sample,
    prepare_validation_sample,
    read_test_masks,
)
from lotustree.methods.lotus.record import FitParameters, LotusTrainingData
from lotustree.methods.lotus.results import LotusResults
from lotustree.methods.lotus.search.config import (
    DEFAULT_ALPHA,
    DEFAULT_MIN_GAIN,
    NODE_MODELS,
    SearchConfig,
    make_search_config,
)
from lotustree.methods.lotus.search.confirmation import grow_confirmed_tree
from lotustree.methods.lotus.search.cross_validation import (
    CostComplexityPath,
    grow_and_score_tree,
)
from lotustree.methods.lotus.search.presets import PRESETS
from lotustree.methods.lotus.shared_terms import search_with_shared_terms
from lotustree.reporting.records import PruningPath
from lotustree.results.clusters import (
    ClusterSpec,
    choose_sandwich,
    resolve_cov_type,
)
from lotustree.results.families import parse_family
from lotustree.results.options import (
    FitOptions,
    check_choice,
    check_proportion,
    check_real,
    make_fit_options,
)
from lotustree.results.selection import (
    check_selection,
    resolve_selection,
    split_into_halves,
)
from lotustree.tree.aggregation import AggregatedData
from lotustree.tree.resampling import Fold

_DEFAULT_FOLD_COUNT = 10


class LotusModel(ClusterableModel):
    """A logistic regression tree, as `lotus` returns it."""

    _allows_shared_terms = True

    @reject_foreign_arguments
    @record_fit_call
    @allow_for_overdispersion
    def fit(
        self,
        *,
        node_model: Literal["multiple", "simple", "stepwise"] = "multiple",
        preset: Literal["inference", "paper", "accurate"] = "inference",
        focus: str | Sequence[str] | None = None,
        fixed_splits: Mapping[int, tuple[str, Any]] | None = None,
        missing: Literal["regression", "drop"] | None = None,
        alpha: float = DEFAULT_ALPHA,
        min_gain: float = DEFAULT_MIN_GAIN,
        min_leaf: int | None = None,
        max_depth: int = 30,
        cv: int | Literal["auto"] | Sequence[Any] | None = "auto",
        validation: Any = None,
        se_rule: float = 0,
        selection: Literal["auto", "bootstrap", "honest", "ignore"] = "auto",
        n_boot: int | None = None,
        cov_type: Literal["auto", "nonrobust", "HC0", "cluster"] = "auto",
        groups: Any = None,
        seed: int = 0,
        n_jobs: int | None = -1,
        progress: bool | None = None,
    ) -> LotusResults:
        """Grow the tree, prune it, and fit a model in each leaf.

        Parameters
        ----------
        node_model : {"multiple", "simple", "stepwise"}
            Each node's model has every regressor, the best one, or those that
            stepwise selection by AIC keeps.
        preset : {"inference", "paper", "accurate"}
            Score tests choose the splits and the size; or the published algorithm; or
            shrunk estimates, for the best predictions.
        focus : str or list of str, optional
            A term such as a treatment with any number of arms, one column of a term,
            or a list of those. The tree then splits only where their effects differ.
        fixed_splits : dict, optional
            Splits that were specified in advance, by node: ``{1: ("ptl", 0), 3:
            ("race", [1, 2])}`` gives a cut, and the levels that go left. They are
            never pruned, and the search continues below them.
        missing : {"regression", "drop"}, optional
            Impute a missing regressor by linear regression, or leave out its row as
            statsmodels does. The default is the first, except that the paper preset
            follows the paper.
        alpha : float
            When tests set the size, the greatest chance of any split if one model is
            true.
        min_gain : float
            When tests set the size, the least proportion of the root's deviance that
            a split must remove.
        min_leaf : int, optional
            The minimum number of rows in a leaf. By default 25, or 5 for each
            parameter if that is more.
        max_depth : int
            The root has depth 0.
        cv : "auto", int, list or None
            ``"auto"`` lets the tests set the size under ``preset="inference"``, and is
            otherwise 10. A number of folds, `validation` or a positive `se_rule` sets
            it by held-out deviance. None leaves the tree unpruned. A list gives the
            folds, as scikit-learn's ``(train, test)`` pairs.
        validation : DataFrame, optional
            A validation sample to prune on, instead of folds.
        se_rule : float
            Take the smallest tree within this many standard errors of the best.
        selection : {"auto", "bootstrap", "honest", "ignore"}
            How standard errors allow for model selection. ``"auto"`` adds each split's
            estimated selection bias. ``"bootstrap"`` also calibrates them by regrowing
            the tree, as ``"auto"`` does if `n_boot` is given or `node_model` selects
            regressors. ``"honest"`` estimates on a held-out half of the rows.
        n_boot : int, optional
            The number of resamples. By default, as many as the calibration needs.
        cov_type : {"auto", "nonrobust", "HC0", "cluster"}
            The covariance of each leaf's estimates. ``"auto"`` is ``"cluster"`` if
            `groups` is given, ``"nonrobust"`` for unweighted binary rows, and otherwise
            a sandwich: HC3, or under `sampling_weights` that of a survey design.
        groups : str or array, optional
            The clusters. Intervals then use the CR2 covariance with a t reference,
            and folds and resamples keep clusters whole.
        seed : int
            The same seed gives the same result, for any `n_jobs` and row order.
        n_jobs : int or None
            The number of cores, or -1 for all.
            None takes the value from `joblib.parallel_config`, or else 1.
        progress : bool, optional
            Show a progress bar. By default only long interactive fits do.

        Returns
        -------
        LotusResults
        """
        algorithm = PRESETS[check_choice("preset", preset, tuple(PRESETS))]
        if missing is not None:
            check_choice("missing", missing, ("regression", "drop"))
            algorithm = replace(algorithm, missing_strategy=missing)
        is_automatic = isinstance(cv, str) and bool(
            check_choice("cv, if it is not a number or None,", cv, ["auto"])
        )
        test_masks = []
        if isinstance(cv, list | tuple):
            test_masks, cv = read_test_masks(cv, len(self._frame)), len(cv)
            if selection == "honest" or groups is not None:
                raise LotusError(
                    'With groups or selection="honest", cv must be a number of folds.'
                )
        options = make_fit_options(
            min_leaf=min_leaf,
            max_depth=max_depth,
            cv=_DEFAULT_FOLD_COUNT if is_automatic else cv,
            validation=validation,
            se_rule=se_rule,
            seed=seed,
            n_jobs=n_jobs,
            progress=progress,
        )
        check_choice("node_model", node_model, NODE_MODELS)
        check_preset_support(self._encoder, preset, algorithm)
        is_weighted = self._encoded.sampling_weights is not None
        resolved_cov_type = resolve_cov_type(cov_type, groups, is_weighted)
        n_boot = check_selection(selection, n_boot)
        alpha, min_gain = (
            check_proportion("alpha", alpha),
            check_real("min_gain", min_gain, 0, 1),
        )
        is_sized_by_tests = algorithm.stopping_rule == "tests" and is_automatic
        is_sized_by_tests &= validation is None and not options.se_rule
        if not is_sized_by_tests and (alpha, min_gain) != (
            DEFAULT_ALPHA,
            DEFAULT_MIN_GAIN,
        ):
            warn(
                "alpha and min_gain have no effect, since tests do not set this tree's "
                'size. They need preset="inference" and cv="auto", with no validation '
                "or se_rule."
            )
        focus_columns = (
            ()
            if focus is None
            else find_focus_columns(self._encoder, self._encoded, focus)
        )
        rows = prepare_search_sample(
            self._encoder,
            self._encoded,
            algorithm,
            node_model,
            focus_columns,
            self._frame,
            groups,
            test_masks,
        )
        encoder, encoded, sample, folds = rows
        names = [regressor.name for regressor in encoder.regressors]
        cluster_spec = ClusterSpec.from_sample(sample, groups)
        validation_sample = None
        if validation is not None:
            validation_sample = prepare_validation_sample(
                rows, validation, cluster_spec
            )
        search_sample = estimation_sample = sample
        if selection == "honest":
            search_sample, estimation_sample = split_into_halves(sample, options.seed)

        shares_terms = algorithm.share_terms and node_model == "multiple"
        config, dropped_columns = make_search_config(
            search_sample,
            algorithm=algorithm,
            node_model=node_model,
            shared_count=shares_terms * (len(names) - len(self._encoder.regressors)),
            shared_columns=tuple(
                r.column
                for r in self._encoder.regressors
                if r.term in encoder.shared_terms
            ),
            focus=focus_columns or None,
            focus_variables=find_focus_variables(self._encoder, focus_columns),
            fixed_splits=resolve_fixed_splits(fixed_splits, encoder, options.max_depth),
            min_leaf=options.min_leaf,
            max_depth=options.max_depth,
            imputation=encoder.design_spec.imputation,
            alpha=alpha,
            min_gain=min_gain,
            is_sized_by_tests=is_sized_by_tests,
        )
        notes = check_confounding(sample, config)
        encoder = replace(encoder, notes=(*notes, *encoder.notes))
        options = options.limit_folds_to_clusters(search_sample.cluster_count)
        parameters = FitParameters(
            node_model=node_model,
            preset=preset,
            focus=tuple(names[column] for column in focus_columns) or None,
            min_leaf=int(config.min_leaf),
            max_depth=options.max_depth,
            selection=resolve_selection(selection, n_boot, config.selects_regressors),
            n_boot=n_boot,
            cov_type=choose_sandwich(cov_type, resolved_cov_type, sample),
            clusters=cluster_spec,
            seed=options.seed,
            dropped_regressors=tuple(names[index] for index in dropped_columns),
            alpha=alpha if is_sized_by_tests else None,
            min_gain=min_gain if is_sized_by_tests else None,
            missing=algorithm.missing_strategy,
            searches_complete_rows=False,
            fixed_nodes=tuple(split.number for split in config.fixed_splits),
        )

        def search_tree(effects: SharedEffects | None = None) -> LotusEstimator:
            searched, held_out = search_sample, validation_sample
            if effects is not None:
                searched = effects.add_to_offset(searched)
                held_out = held_out and effects.add_to_offset(held_out)
            path, used_config, pruning_path = _grow_and_prune(
                searched, held_out, folds, config, options
            )
            check_fixed_splits(path.grown.tree, config.fixed_splits, encoder)
            training = LotusTrainingData(
                encoded=encoded,
                sample=sample,
                subtrees=path.subtrees,
                search_sample=searched,
                estimation_sample=estimation_sample,
                cost_complexity_path=path,
                config=used_config,
                parameters=replace(
                    parameters,
                    searches_complete_rows=used_config.searches_complete_rows,
                ),
                fold_count=options.cv or 0,
                workers=options.workers,
                model=self,
            )
            return LotusEstimator(encoder, training, pruning_path)

        if config.shared_columns:
            return LotusResults(
                search_with_shared_terms(search_tree, search_sample, config)
            )
        return LotusResults(search_tree())


def _grow_and_prune(
    sample: AggregatedData,
    validation: AggregatedData | None,
    folds: list[Fold],
    config: SearchConfig,
    options: FitOptions,
) -> tuple[CostComplexityPath, SearchConfig, PruningPath]:
    """Return the grown tree, the configuration that grew it, and the selected size."""
    if config.is_sized_by_tests:
        path, config = grow_confirmed_tree(sample, config)
    else:
        path = grow_and_score_tree(
            sample, config, options.cv, validation, options.seed, options.workers, folds
        )
    pruning_path = options.choose_subtree(
        path.subtrees.n_leaves,
        path.subtrees.sum_over_leaves(path.deviance),
        path.scores,
        config.algorithm.stopping_rule == "improvement_over_root",
    )
    return (
        path,
        config,
        replace(pruning_path, is_sized_by_tests=config.is_sized_by_tests),
    )


@reject_foreign_arguments
def lotus(
    formula: str,
    data: Any,
    *,
    family: Any = None,
    event: Any = None,
    freq_weights: Any = None,
    sampling_weights: Any = None,
    offset: Any = None,
    exposure: Any = None,
    eval_env: Any = 0,
) -> LotusModel:
    """Set up Chan and Loh's logistic regression tree, LOTUS.

    Parameters
    ----------
    formula : str
        Such as ``"low ~ age + lwt + C(race)"``: an unmarked term is a regressor, as
        in statsmodels, and may also split. In ``"low ~ age + lwt | ptl"``,
        regressors precede the bar and split variables follow it. With markers, as
        in ``"low ~ n(age) + f(lwt) + s(ptl) + c(race)"``, ``n``, ``b``, ``s``,
        ``c`` and ``o`` may split, and ``n``, ``b`` and ``f`` enter the node models.
        ``shared(x)`` has one coefficient for all leaves, and ``"yes + no ~ ..."``
        gives counts of events and non-events.
    data : DataFrame
    family : statsmodels family, optional
        ``Binomial`` with the logit (the default), probit or cloglog link;
        ``Gaussian``; or, with the log link, ``Poisson``, ``Gamma`` or
        ``NegativeBinomial``.
    event : optional
        The response value to model, if the values do not determine it.
    freq_weights : str or array, optional
        How many times each row counts, in whole numbers.
    sampling_weights : str or array, optional
        Inverse probabilities of selection, on any scale. Tests and standard errors
        are then design-based.
    offset : str or array, optional
        Added to the linear predictor.
    exposure : str or array, optional
        Under the log link, its logarithm is added too.
    eval_env : int or patsy.EvalEnvironment
        Where the formula's functions are looked up, as in patsy.

    Returns
    -------
    LotusModel
        Call its `fit`.

    Examples
    --------
    >>> from lotustree import datasets, lotus
    >>> res = lotus("low ~ n(age) + n(lwt) + s(ptl) + c(race)", datasets.birth()).fit()
    >>> print(res.summary())  # doctest: +SKIP
    """
    family_spec = parse_family(family)
    if exposure is not None and (
        family_spec.is_binary or family_spec.name == "gaussian"
    ):
        raise LotusError(
            f"exposure needs a family with the log link, not the {family_spec.name} "
            "model. Pass family=sm.families.Poisson(), or its logarithm as offset=."
        )
    return LotusModel(
        formula,
        data,
        eval_env,
        family=family_spec,
        event=event,
        freq_weights=freq_weights,
        sampling_weights=sampling_weights,
        offset=offset,
        exposure=exposure,
    )
