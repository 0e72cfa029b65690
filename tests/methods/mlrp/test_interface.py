"""Responses, arguments, evaluation and saved files."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics

from lotustree import LotusError, datasets, load, mlrp
from tests.methods.mlrp.samples import (
    MODEL_CASES,
    fit_case,
    fit_iris,
    simulate_mixed_data,
)

RESPONSES = {
    "integers": ([-1, 0, 1], None),
    "floats": ([0.5, 1.5, 2.5], None),
    "nullable": ([10, 20, 30], "Int64"),
    "text": (["a b", "c<d>", "e$"], None),
    "categorical": (["z", "m", "a"], pd.CategoricalDtype(["z", "unused", "m", "a"])),
}


@pytest.mark.parametrize("name", RESPONSES)
def test_class_labels_are_preserved(name, tmp_path):
    labels, dtype = RESPONSES[name]
    data = datasets.iris().assign(species=pd.Series(np.repeat(labels, 50), dtype=dtype))
    results = mlrp("species ~ .", data).fit()
    results.save(tmp_path / "model.json")
    for variant in results, load(tmp_path / "model.json"):
        assert_allclose(variant.predict(data), fit_iris().predict())
        assert variant.predict(data).columns.tolist() == labels
        assert variant.class_points.index.tolist() == labels
        assert variant.predict(data, "class")[[0, 50, 100]].tolist() == labels
        assert variant.evaluate(data).confusion.index.tolist() == labels
        assert variant.params.index.unique("class").tolist() == labels[1:]
        assert f"class {labels[2]}" in variant.summary().as_text()


def test_two_classes():
    data = datasets.iris().assign(species=lambda frame: frame["species"] == "virginica")
    results = mlrp("species ~ .", data).fit()
    assert results.class_points[1].to_dict() == {False: 0, True: 1}
    assert (results.predict(which="class") == data["species"]).mean() > 0.95


def test_unmarked_numeric_variable_is_split_only():
    roles = mlrp("y ~ . + n(z)", simulate_mixed_data(0)).roles
    assert roles == {"x": "s", "z": "n", "g": "c", "o": "o"}


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("sl ~ pl", {}, "sl has 35 values.*continuous"),
        ("species ~ pl", {"reference": "rose"}, "'rose' is not a value"),
    ],
)
def test_invalid_response_raises(formula, options, message):
    with pytest.raises(LotusError, match=message):
        mlrp(formula, datasets.iris(), **options)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("dimensions", 0),
        ("dimensions", 3),
        ("min_leaf", 0),
        ("max_depth", -1),
        ("split_penalty", "bic"),
        ("split_penalty", -1),
        ("smoothing", np.nan),
    ],
)
def test_invalid_argument_raises(name, value):
    with pytest.raises(LotusError, match=name):
        fit_iris(**{name: value})


def test_too_many_slopes_raises():
    data = pd.DataFrame({"y": np.arange(400) % 50, "g": np.arange(400) % 47})
    with pytest.raises(LotusError, match="limit of 2,000"):
        mlrp("y ~ b(g)", data).fit()


@pytest.mark.parametrize("kind", MODEL_CASES)
def test_predictions_preserve_the_index(kind):
    results, data = fit_case(kind), simulate_mixed_data(0)
    new = data.drop(columns="y").iloc[[7, 3, 3]]
    assert_allclose(results.predict(new), results.predict().iloc[[7, 3, 3]])
    for which in "mean", "linear", "point", "class", "node":
        assert results.predict(new, which).index.tolist() == [7, 3, 3]
        assert len(results.predict(new[:0], which)) == 0


@pytest.mark.parametrize("kind", MODEL_CASES)
def test_evaluate_agrees_with_scikit_learn(kind):
    results, data = fit_case(kind), simulate_mixed_data(0)[:200]
    evaluation, probabilities, y = (
        results.evaluate(data),
        results.predict(data),
        data["y"],
    )
    confusion = metrics.confusion_matrix(y, probabilities.idxmax(axis=1))
    assert evaluation.confusion.to_numpy().tolist() == confusion.tolist()
    assert evaluation.accuracy == pytest.approx(confusion.trace() / len(y))
    assert evaluation.deviance == pytest.approx(2 * metrics.log_loss(y, probabilities))
    assert evaluation.auc == pytest.approx(
        metrics.roc_auc_score(y, probabilities, multi_class="ovr")
    )
    errors = probabilities - pd.get_dummies(y, dtype=float)
    assert evaluation.brier == pytest.approx((errors**2).sum(axis=1).mean())


def test_evaluate_reports_the_difference_from_the_baseline():
    evaluation = fit_case("both").evaluate(simulate_mixed_data(1))
    assert evaluation.vs_logit == pytest.approx(
        evaluation.deviance - evaluation.logit.deviance
    )


def test_evaluate_rows_of_one_class():
    evaluation = fit_iris().evaluate(datasets.iris()[:20])
    assert evaluation.confusion.to_numpy().diagonal().tolist() == [20, 0, 0]
    assert np.isnan(evaluation.auc)
    assert "nan" not in evaluation.summary().as_text()


@pytest.mark.parametrize("kind", MODEL_CASES)
def test_save_and_load_round_trip(kind, tmp_path):
    results, data = fit_case(kind), simulate_mixed_data(1)
    results.save(tmp_path / "model.json")
    loaded = load(tmp_path / "model.json")
    assert loaded.predict(data).equals(results.predict(data))
    assert loaded.summary(detail=True).as_text() == results.summary(True).as_text()
    assert loaded.evaluate(data).vs_logit == results.evaluate(data).vs_logit
