import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import special
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from lotustree import LotusError, datasets, lotus
from lotustree.sklearn import LotusClassifier, LotusRegressor
from tests.tree.threads import record_thread_counts


@parametrize_with_checks(
    [LotusClassifier(), LotusClassifier(preset="paper", cv=3), LotusRegressor()]
)
def test_sklearn_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("preset", ["paper", "accurate"])
def test_predictions_match_formula_interface(preset):
    data = datasets.birth()[["low", "age", "lwt", "ptl", "race"]]
    data = data.assign(
        race="r" + data.race.astype(str), lwt=data.lwt.mask(data.age == 20)
    )
    x, y = data.drop(columns="low"), np.where(data.low, "small", "normal")
    model = LotusClassifier(preset=preset, cv=None).fit(x, y)
    results = lotus("low ~ .", data).fit(preset=preset, cv=None)
    assert list(model.classes_) == ["normal", "small"]
    assert_allclose(model.predict_proba(x)[:, 1], results.predict())
    assert list(model.apply(x)) == list(results.predict(which="node"))
    assert list(model.predict(x) == "small") == list(results.predict() > 0.5)


def test_terms_assign_roles_and_allow_feature_named_y():
    x = datasets.birth().rename(columns={"age": "y"})
    model = LotusClassifier("f(y) + c(race)", preset="paper").fit(x, x.low)
    assert set(model.results_.params.index.get_level_values("term")) == {
        "Intercept",
        "y",
    }


def test_a_grid_search_over_a_pipeline_finds_the_split():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(600, 3))
    y = rng.logistic(size=600) < 3 * x[:, 0] * np.sign(x[:, 1])
    pipeline = make_pipeline(StandardScaler(), LotusClassifier(cv=3))
    grid = {"lotusclassifier__max_depth": [0, 2]}
    search = GridSearchCV(pipeline, grid, scoring="neg_log_loss", cv=3)
    assert search.fit(x, y).best_params_ == {"lotusclassifier__max_depth": 2}
    assert search.fit(pd.DataFrame(x), y).score(pd.DataFrame(x), y) > -0.45


def square(values):
    return values**2


def load_features():
    data = datasets.birth()
    return data[["age", "lwt"]], data.low


def test_terms_see_local_names_in_a_pipeline_and_after_clone():
    x, y = load_features()

    def power(values, exponent):
        return values**exponent

    params = 2  # also a local variable of Pipeline.fit
    options = {"preset": "paper", "max_depth": 0, "cv": None}
    classifier = LotusClassifier("f(power(age, params))", **options)
    pipeline = clone(make_pipeline(classifier)).fit(x, y)
    expected = sm.Logit(y, sm.add_constant(power(x.age, params))).fit(disp=0).predict()
    assert_allclose(pipeline.predict_proba(x)[:, 1], expected, rtol=1e-5)
    grid = {"terms": ["f(power(age, 1))", "f(square(lwt))"]}
    search = GridSearchCV(classifier, grid, cv=2, error_score="raise").fit(x, y)
    assert np.isfinite(search.cv_results_["mean_test_score"]).all()


def test_pickle_keeps_only_the_names_that_terms_use():
    x, y = load_features()
    unrelated = "not for the pickle"
    classifier = LotusClassifier(
        "f(square(age)) + f(special.expit(lwt / 100))", cv=None
    )
    content = pickle.dumps(classifier)
    assert unrelated.encode() not in content
    assert_allclose(
        make_pipeline(pickle.loads(content)).fit(x, y).predict_proba(x),
        classifier.fit(x, y).predict_proba(x),
    )
    assert (
        classifier.results_._model.encoder.functions["special.expit"] is special.expit
    )


def test_terms_see_functions_in_worker_processes():
    x, y = load_features()

    def halve(values):
        return values / 2

    def run_search(classifier, terms, n_jobs):
        options = {"scoring": "neg_log_loss", "error_score": "raise", "cv": 2}
        grid_search = GridSearchCV(classifier, {"terms": [terms]}, **options)
        return grid_search.set_params(n_jobs=n_jobs).fit(x, y).best_score_

    options, terms = {"max_depth": 0, "cv": None}, "f(halve(age))"
    expected = pytest.approx(run_search(LotusClassifier(**options), terms, 1))
    assert run_search(LotusClassifier(terms, **options), terms, 2) == expected
    explicit = LotusClassifier(functions={"halve": halve}, **options)
    assert run_search(explicit, terms, 2) == expected
    with pytest.raises(LotusError, match=r"no function halve.*functions=\{"):
        run_search(LotusClassifier(**options), terms, 2)


def test_default_n_jobs_follows_parallel_config(monkeypatch):
    thread_counts = record_thread_counts(monkeypatch)
    with joblib.parallel_config(n_jobs=3):
        LotusClassifier(cv=2, max_depth=1).fit(*load_features())
    assert set(thread_counts) == {3}


@pytest.mark.parametrize("argument", ["freq_weights", "sampling_weights"])
def test_sample_weight_is_a_frequency_only_if_whole(argument):
    birth = datasets.birth()
    weights = (1 + birth.lwt % 3) / (1 if argument == "freq_weights" else 7)
    X, options = birth[["age", "ptl"]], {"preset": "inference", "max_depth": 0}
    for estimator, y, family in (
        (LotusClassifier(**options), birth.low, sm.families.Binomial()),
        (LotusRegressor(**options), birth.lwt, sm.families.Gaussian()),
    ):
        results = estimator.fit(X, y, sample_weight=weights).results_
        expected = sm.GLM(y, sm.add_constant(X), family, var_weights=weights).fit()
        np.testing.assert_allclose(results.params, expected.params, 1e-6)
        assert results.nobs == (weights.sum() if argument == "freq_weights" else 189)


def test_splitter_gives_the_folds():
    birth = datasets.birth().sample(frac=1, random_state=0)
    X, splitter = birth[["age", "lwt"]], KFold(4)
    classifier = LotusClassifier(preset="paper", max_depth=0, cv=splitter)
    score = classifier.fit(X, birth.low).results_.pruning_table.score[0]
    design, losses = sm.add_constant(X), []
    for train, test in splitter.split(X):
        fit = sm.Logit(birth.low.iloc[train], design.iloc[train]).fit(disp=0)
        losses += [
            *sm.Logit(birth.low.iloc[test], design.iloc[test]).loglikeobs(fit.params)
        ]
    assert score == pytest.approx(-2 * np.mean(losses), rel=1e-4)
