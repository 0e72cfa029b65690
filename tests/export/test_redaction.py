"""A saved file contains only the labels that prediction or the baseline uses."""

import warnings

import numpy as np
import pandas as pd
import pytest

import lotustree

METHODS = ["lotus", "cart_logit", "mlrp"]
FIT_ARGUMENTS = {
    "lotus": {"cv": None, "selection": "ignore"},
    "cart_logit": {"cv": None},
    "mlrp": {"split_penalty": 0},
}


def simulate_data():
    """Return data in which `site` has a large effect, and `email` a smaller one."""
    rng, row_count = np.random.default_rng(0), 1200
    # The design is balanced, so neither variable is a surrogate for the other.
    person, site = (
        np.arange(row_count) % 60,
        np.repeat(["east", "west"], row_count // 2),
    )
    log_odds = np.where(site == "east", 1.5, -1.5) + np.where(person < 30, 1.0, -1.0)
    data = pd.DataFrame({"site": site, "email": [f"p{i}@example.org" for i in person]})
    return data.assign(
        income=987_654_320 + person,
        tier=pd.Categorical(data["email"], ordered=True),
        x=rng.normal(size=row_count),
        y=1 * (log_odds + rng.logistic(size=row_count) > 0),
    )


def fit_model(method, terms, data, **arguments):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", lotustree.LotusWarning)
        model = getattr(lotustree, method)(f"y ~ f(x) + {terms}", data)
        return model.fit(**FIT_ARGUMENTS[method], **arguments)


def save_and_load(results, directory):
    path = directory / "model.json"
    results.save(path)
    return path.read_text(), lotustree.load(path)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("term", ["c(email)", "o(tier)", "o(income)", "c(income)"])
def test_labels_of_pruned_and_competitor_splits_are_not_saved(method, term, tmp_path):
    data = simulate_data()
    grown = fit_model(method, f"c(site) + {term}", data, max_depth=2)
    results = grown.prune(n_leaves=2)
    text, loaded = save_and_load(results, tmp_path)
    assert "west" in text
    assert "example.org" not in text
    assert "98765432" not in text
    # Warnings are errors, so neither model warns of the unseen labels.
    new_data = data.assign(email="new@example.org", tier="new", income=5)
    for rows in (data, new_data):
        assert loaded.predict(rows).equals(results.predict())
        assert str(loaded.evaluate(rows)) == str(results.evaluate(rows))
    assert loaded.summary(True).as_text() == results.summary(True).as_text()
    assert loaded.rules() == results.rules()
    assert loaded.to_sql("t") == results.to_sql("t")
    assert save_and_load(loaded, tmp_path)[0] == text


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("term", ["c(site)", "b(site)"])
def test_used_variable_still_warns_of_unseen_levels(method, term, tmp_path):
    data = simulate_data()
    results = fit_model(method, term, data, max_depth=1)
    for model in (results, save_and_load(results, tmp_path)[1]):
        with pytest.warns(lotustree.LotusWarning, match="site has 'north'"):
            model.predict(data.assign(site="north"))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("person_count", [60, 1199])
@pytest.mark.parametrize("spelling", ["P0@EXAMPLE.ORG", "p0@Example.org "])
def test_notes_do_not_leak_labels(method, person_count, spelling, tmp_path):
    data = simulate_data()
    data["email"] = [f"p{i % person_count}@example.org" for i in range(len(data))]
    data.loc[1, "email"] = spelling
    results = fit_model(method, "c(email) + c(site)", data, max_depth=0)
    assert "example.org" not in save_and_load(results, tmp_path)[0].lower()


def test_loaded_competitor_counts_its_levels(tmp_path):
    results = fit_model(
        "cart_logit", "c(site) + c(email)", simulate_data(), max_depth=1
    )
    loaded = save_and_load(results, tmp_path)[1]
    assert "@example.org" in results.competitors.loc[(1, 1), "split"]
    assert loaded.competitors.loc[(1, 1), "split"].endswith(" of 60 levels")
    assert loaded.competitors["gain"].equals(results.competitors["gain"])


def test_redaction_does_not_depend_on_the_wording_of_notes(tmp_path):
    name = "it has 'no' effect"
    data = simulate_data().assign(**{name: 1.0})
    results = fit_model("lotus", f"s(`{name}`)", data, max_depth=0)
    assert f"{name} is constant" in save_and_load(results, tmp_path)[0]
