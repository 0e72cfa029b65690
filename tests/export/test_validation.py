"""A modified file with a valid checksum is rejected, or gives finite predictions."""

import json
import warnings
from collections import defaultdict
from contextlib import suppress
from functools import cache, reduce
from operator import getitem

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lotustree
from lotustree.methods.mlrp.results import MLRPResults
from tests.export import samples
from tests.export.mutation import (
    list_leaf_paths,
    mutate_random_value,
    write_modified_file,
)
from tests.export.samples.studies import simulate_study

CASES = [
    "lotus-refit",
    "lotus-accurate-folds",
    "hybrid-fallback",
    "hybrid-weights",
    "mlrp-reduced",
]
EXTREME_FLOATS = ["nan", "inf", "-inf", 1e308, -1e308, 1e200, -1e150, 1e99, -1.0, 0.0]
NEW_DATA = simulate_study(3, 60)


@pytest.fixture(scope="module")
def read_sample(tmp_path_factory):
    @cache
    def read_sample_text(case, version):
        path = samples.SAMPLES_DIRECTORY / f"v1/studies/{case}.model.json"
        if version == "current":
            loaded, path = lotustree.load(path), tmp_path_factory.mktemp(case) / "model"
            loaded.save(path)
        return path.read_text()

    return read_sample_text


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("mutated") / "model.json"


def group_float_paths(model):
    """Group the paths of floats by field, so that short fields are drawn as often."""
    groups = defaultdict(list)
    for keys in list_leaf_paths(model):
        if isinstance(reduce(getitem, keys, model), float):
            groups[tuple(key for key in keys if not str(key).isdigit())].append(keys)
    return groups


def set_value(model, keys, value):
    reduce(getitem, keys[:-1], model)[keys[-1]] = value


def assert_outputs_are_finite(path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # odds ratios of extreme estimates overflow
        loaded = lotustree.load(path)
        for which in ("mean", "linear"):
            assert np.isfinite(loaded.predict(NEW_DATA, which).to_numpy()).all()
        if isinstance(loaded, MLRPResults) and loaded.cov_params().isna().any(
            axis=None
        ):
            with pytest.raises(lotustree.LotusError, match="Fit the model again"):
                loaded.get_prediction(NEW_DATA)
        else:
            intervals = loaded.get_prediction(NEW_DATA).summary_frame()
            assert np.isfinite(intervals.to_numpy()).all()
        evaluation = loaded.evaluate(NEW_DATA)
        assert np.isfinite([evaluation.deviance, evaluation.logit.deviance]).all()
        loaded.summary(detail=True).as_text()
        loaded.rules()
        loaded.to_sql("scored")


def assert_rejected_or_finite(path):
    with suppress(lotustree.LotusError):
        assert_outputs_are_finite(path)


@pytest.mark.parametrize("case", CASES)
def test_unmodified_file_is_accepted(case, read_sample, path):
    write_modified_file(read_sample(case, "current"), path, lambda model: None)
    assert_outputs_are_finite(path)


@pytest.mark.parametrize("case", CASES)
@settings(max_examples=20)
@given(rng=st.randoms(use_true_random=True), value=st.sampled_from(EXTREME_FLOATS))
def test_extreme_float_is_rejected_or_harmless(case, read_sample, path, rng, value):
    text = read_sample(case, "current")
    groups = group_float_paths(json.loads(text)["model"])
    keys = rng.choice(rng.choice(list(groups.values())))
    write_modified_file(text, path, lambda model: set_value(model, keys, value))
    assert_rejected_or_finite(path)


@pytest.mark.parametrize("version", ["v1", "current"])
@pytest.mark.parametrize("case", CASES)
@settings(max_examples=12)
@given(rng=st.randoms(use_true_random=True))
def test_random_mutation_is_rejected_or_harmless(case, version, read_sample, path, rng):
    text = read_sample(case, version)
    write_modified_file(text, path, lambda model: mutate_random_value(model, rng))
    assert_rejected_or_finite(path)


@pytest.mark.parametrize(
    ("case", "field"),
    [
        ("lotus-refit", "leaf_models.slopes.data"),
        ("lotus-refit", "fallback_models.covariance.data"),
        ("lotus-accurate-folds", "leaf_models.clip_bounds.data"),
        ("lotus-accurate-folds", "baseline_model.intercepts.data"),
        ("hybrid-weights", "logit.terms.center"),
        ("hybrid-weights", "covariance.leaf_variances.data"),
        ("mlrp-reduced", "estimates.class_points.data"),
        ("mlrp-reduced", "baseline_model.slopes.data"),
    ],
)
@pytest.mark.parametrize("value", ["nan", 1e308])
def test_error_shows_the_out_of_range_value(case, field, value, read_sample, path):
    text = read_sample(case, "current")
    keys = group_float_paths(json.loads(text)["model"])[*field.split(".")][0]
    write_modified_file(text, path, lambda model: set_value(model, keys, value))
    with pytest.raises(lotustree.LotusError, match=r"value (nan|1e\+308), outside"):
        lotustree.load(path)


@pytest.mark.parametrize("method", ["lotus", "cart_logit", "mlrp"])
@pytest.mark.parametrize("scale", [1e-99, 1e97])
def test_model_of_extremely_scaled_data_loads(method, scale, path):
    data = NEW_DATA.assign(age=NEW_DATA["age"] * scale)
    results = getattr(lotustree, method)("y ~ f(age)", data).fit(max_depth=0)
    results.save(path)
    assert lotustree.load(path).predict(data).equals(results.predict(data))
