"""Each algorithm option acts independently of the preset's name."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from lotustree import lotus
from lotustree.methods.lotus.search.presets import PRESETS


def fit_variant(monkeypatch, **changes):
    generator = np.random.default_rng(0)
    data = pd.DataFrame(generator.uniform(size=(1000, 2)), columns=["x", "z"])
    log_odds = 2 * data.x - 3 + 4 * (data.z > 0.85)
    data["y"] = generator.uniform(size=1000) < expit(log_odds)
    monkeypatch.setitem(PRESETS, "variant", replace(PRESETS["accurate"], **changes))
    model = lotus("y ~ f(x) + s(z)", data)
    return data, model.fit(preset="variant", cv=None, max_depth=1)


@pytest.mark.parametrize(("cut_search", "level"), [("scan", 0.85), ("quantiles", 0.7)])
def test_cut_search_determines_the_cut(monkeypatch, cut_search, level):
    data, results = fit_variant(monkeypatch, cut_search=cut_search)
    cut = data.z[results.predict(which="node") == 2].max()
    assert cut == pytest.approx(data.z.quantile(level), abs=0.02)


@pytest.mark.parametrize("clip_regressors", [True, False])
def test_clipping_determines_extrapolation(monkeypatch, clip_regressors):
    _, results = fit_variant(monkeypatch, clip_regressors=clip_regressors)
    near, far = results.predict(pd.DataFrame({"x": [2.0, 3.0], "z": 0.5}))
    assert (near == far) == clip_regressors


def test_unsupported_combination_raises():
    with pytest.raises(ValueError, match="clip_regressors=True requires a penalty"):
        replace(PRESETS["paper"], clip_regressors=True)
