"""LOTUS as scikit-learn estimators. They need the extra ``lotustree[sklearn]``."""

import sys
from collections.abc import Mapping
from numbers import Integral
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from patsy import EvalEnvironment
from scipy.special import expit
from statsmodels.genmod.families import Gaussian

from lotustree.errors import LotusError
from lotustree.formula.frames import FrameReader, convert_to_dataframe
from lotustree.methods.lotus.model import LotusModel, lotus
from lotustree.methods.lotus.search.config import DEFAULT_ALPHA, DEFAULT_MIN_GAIN
from lotustree.methods.namespace import CallerNamespace

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.model_selection import check_cv
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import (
        check_consistent_length,
        check_is_fitted,
        validate_data,
    )
except ImportError as error:
    raise ImportError(
        "lotustree.sklearn needs scikit-learn 1.6 or later: pip install scikit-learn"
    ) from error


class _LotusEstimator(BaseEstimator):
    """What the classifier and the regressor share."""

    def __init__(
        self,
        terms: str = ".",
        *,
        functions: Mapping[str, Any] | None = None,
        node_model: Literal["multiple", "simple", "stepwise"] = "multiple",
        preset: Literal["inference", "paper", "accurate"] = "accurate",
        missing: Literal["regression", "drop"] | None = None,
        alpha: float = DEFAULT_ALPHA,
        min_gain: float = DEFAULT_MIN_GAIN,
        min_leaf: int | None = None,
        max_depth: int = 30,
        cv: Any = "auto",
        se_rule: float = 0,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.terms = terms
        self.functions = functions
        self.node_model = node_model
        self.preset = preset
        self.missing = missing
        self.alpha = alpha
        self.min_gain = min_gain
        self.min_leaf = min_leaf
        self.max_depth = max_depth
        self.cv = cv
        self.se_rule = se_rule
        self.random_state = random_state
        self.n_jobs = n_jobs
        self._namespace = CallerNamespace.capture(sys._getframe(1))

    def _fit_tree(
        self, frame: pd.DataFrame, y: np.ndarray, sample_weight: Any, family: Any = None
    ) -> Self:
        check_consistent_length(frame, y)
        response = "y"
        while response in frame:
            response += "_"
        seed = self.random_state or 0
        if isinstance(seed, np.random.RandomState):
            seed = seed.randint(2**31)
        model = self._build_model(
            response,
            frame.assign(**{response: y}),
            CallerNamespace.capture(sys._getframe(2)),
            family=family,
            **_convert_sample_weight(frame, sample_weight),
        )
        cv: Any = self.cv
        if not isinstance(cv, str | Integral | None):
            cv = list(check_cv(cv).split(frame, y))
        levels: dict[str, Any] = {"alpha": self.alpha, "min_gain": self.min_gain}
        self.results_ = model.fit(
            node_model=self.node_model,
            preset=self.preset,
            missing=self.missing,
            min_leaf=self.min_leaf,
            max_depth=self.max_depth,
            cv=cv,
            se_rule=self.se_rule,
            seed=seed,
            n_jobs=self.n_jobs,
            **(levels if self.preset == "inference" else {}),
        )
        return self

    def apply(self, X: Any) -> np.ndarray:
        """Return the heap number of each row's leaf."""
        return self._predict_array(X, "node")

    def _build_model(
        self,
        response: str,
        data: pd.DataFrame,
        fit_caller: CallerNamespace,
        **options: Any,
    ) -> LotusModel:
        """Call `lotus` with the user's names, never those of scikit-learn's frame."""
        scopes = [self.functions or {}, *self._namespace.scopes, *fit_caller.scopes]
        formula = f"{response} ~ {self.terms}"
        try:
            return lotus(formula, data, eval_env=EvalEnvironment(scopes), **options)
        except LotusError as error:
            if self._namespace.pickled_terms in (None, self.terms):
                raise
            raise LotusError(
                f"{error}. terms={self.terms!r} was set after the estimator was "
                "pickled, as in a search with worker processes. If it names your own "
                "functions or constants, pass them as functions={'name': value}."
            ) from error

    def _predict_array(self, X: Any, which: str) -> np.ndarray:
        check_is_fitted(self, "results_")
        return self.results_.predict(
            self._validate_features(X, reset=False), which
        ).to_numpy(copy=True)

    def _validate_features(self, X: Any, reset: bool) -> pd.DataFrame:
        """Check `X`, and give its columns the names that they had in `fit`."""
        if hasattr(X, "columns"):
            frame = convert_to_dataframe(X)
            validate_data(self, frame, reset=reset, skip_check_array=True)
        else:
            array = validate_data(self, X, reset=reset, ensure_all_finite="allow-nan")
            frame = pd.DataFrame(array)
        default_names = [f"x{j}" for j in range(self.n_features_in_)]
        return frame.set_axis(getattr(self, "feature_names_in_", default_names), axis=1)

    def __sklearn_clone__(self) -> Self:
        clone = super().__sklearn_clone__()
        clone._namespace = self._namespace
        return clone

    def __getstate__(self) -> dict[str, Any]:
        shadowed = {*getattr(self, "feature_names_in_", ()), *(self.functions or ())}
        namespace = self._namespace.select_names(str(self.terms), shadowed)
        return {**super().__getstate__(), "_namespace": namespace}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def _convert_sample_weight(frame: pd.DataFrame, sample_weight: Any) -> dict[str, Any]:
    """Return `lotus`'s argument for the weights, which are matched by position."""
    if sample_weight is None:
        return {}
    values = np.asarray(sample_weight)
    if values.shape != (len(frame),):
        raise LotusError(
            f"sample_weight must have the shape ({len(frame)},), not {values.shape}."
        )
    weights = FrameReader(frame).read_weights(
        values, "sample_weight", np.ones(len(frame), bool)
    )
    if not weights.any():
        raise LotusError("Every sample weight is zero; at least one must be non-zero.")
    return {"sampling_weights" if (weights % 1).any() else "freq_weights": weights}


class LotusClassifier(ClassifierMixin, _LotusEstimator):
    """A logistic regression tree for two classes.

    A DataFrame may hold text, categories, dates and missing values. The columns of
    an array are numbers, named ``x0``, ``x1`` and so on.

    Parameters
    ----------
    terms : str
        The right side of a formula, such as ``"n(age) + c(race)"``. By default
        every column is a regressor and may split; ``". + c(g)"`` lets ``g`` only
        split. Functions and constants are looked up where the classifier was
        created. A clone keeps them all, and a pickle keeps those that `terms` names.
    functions : dict, optional
        Functions and constants for `terms`, by name, which take precedence. A search
        over `terms` in worker processes needs them here.
    node_model, missing, alpha, min_gain, min_leaf, max_depth, cv, se_rule, n_jobs
        As in `LotusModel.fit`. Only ``preset="inference"`` uses `alpha` and `min_gain`,
        and `cv` may also be a scikit-learn splitter.
    preset : {"accurate", "inference", "paper"}
        The default differs from that of `LotusModel.fit`, since the aim here is
        to predict.
    random_state : int, RandomState or None
        Seeds the folds. None is the same as 0.

    Attributes
    ----------
    results_ : LotusResults
        The fitted tree, with its summary and plots. Its event is ``classes_[1]``.
    classes_ : ndarray
    n_features_in_ : int
    feature_names_in_ : ndarray
        If `X` had names for its columns.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow and prune the tree.

        Parameters
        ----------
        X : DataFrame or array
        y : array
            Labels of two classes.
        sample_weight : array, optional
            Whole numbers count repeated rows, as `freq_weights`. Any other weights are
            `sampling_weights`, whose scale has no effect.
        """
        y = validate_data(self, y=y)
        frame = self._validate_features(X, reset=True)
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) != 2:
            raise LotusError(
                f"Only binary classification is supported, and y has "
                f"{len(self.classes_)} class(es). For more than two, see mlrp."
            )
        return self._fit_tree(frame, codes, sample_weight)

    def decision_function(self, X: Any) -> np.ndarray:
        """Return the log-odds of ``classes_[1]``."""
        return self._predict_array(X, "linear")

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probabilities of the two classes, as rows by `classes_`."""
        return expit(self.decision_function(X)[:, None] * [-1, 1])

    def predict(self, X: Any) -> np.ndarray:
        """Return the more probable class of each row."""
        is_event = self.decision_function(X) > 0
        return self.classes_[is_event.astype(int)]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


class LotusRegressor(RegressorMixin, _LotusEstimator):
    """A tree with a linear model, or another GLM, in each leaf.

    Parameters
    ----------
    family : statsmodels family, optional
        As in `lotus`, but Gaussian by default.
    terms, functions, node_model, preset, missing, alpha, min_gain, min_leaf
        As in `LotusClassifier`, without ``preset="paper"``.
    max_depth, cv, se_rule, random_state, n_jobs
        As in `LotusClassifier`.

    Attributes
    ----------
    results_ : LotusResults
        The fitted tree, with its summary and plots.
    """

    def __init__(
        self,
        terms: str = ".",
        *,
        family: Any = None,
        functions: Mapping[str, Any] | None = None,
        node_model: Literal["multiple", "simple", "stepwise"] = "multiple",
        preset: Literal["inference", "accurate"] = "accurate",
        missing: Literal["regression", "drop"] | None = None,
        alpha: float = DEFAULT_ALPHA,
        min_gain: float = DEFAULT_MIN_GAIN,
        min_leaf: int | None = None,
        max_depth: int = 30,
        cv: Any = "auto",
        se_rule: float = 0,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(
            terms,
            functions=functions,
            node_model=node_model,
            preset=preset,
            missing=missing,
            alpha=alpha,
            min_gain=min_gain,
            min_leaf=min_leaf,
            max_depth=max_depth,
            cv=cv,
            se_rule=se_rule,
            random_state=random_state,
            n_jobs=n_jobs,
        )
        self.family = family
        self._namespace = CallerNamespace.capture(sys._getframe(1))

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow and prune the tree.

        Parameters
        ----------
        X : DataFrame or array
        y : array
            Numbers in the range of `family`.
        sample_weight : array, optional
            Whole numbers count repeated rows, as `freq_weights`. Any other weights are
            `sampling_weights`, whose scale has no effect.
        """
        y = validate_data(self, y=y, y_numeric=True)
        frame = self._validate_features(X, reset=True)
        if len(y) < 2:
            raise LotusError(
                f"A tree needs several rows, but there is {len(y)} sample."
            )
        return self._fit_tree(frame, y, sample_weight, self.family or Gaussian())

    def predict(self, X: Any) -> np.ndarray:
        """Return the mean response of each row."""
        return self._predict_array(X, "mean")
