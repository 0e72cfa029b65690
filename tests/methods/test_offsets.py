import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from lotustree import LotusError, cart_logit, lotus

pytestmark = pytest.mark.parametrize("method", ["paper", "accurate", "hybrid"])

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(RNG.normal(size=(200, 2)), columns=["x", "z"])
DATA["y"] = (RNG.logistic(size=200) < DATA.x + 1.5 * np.sign(DATA.z)).astype(int)
NOISE = RNG.uniform(-1, 1, 200)


def fit_with_offset(method, offset, **options):
    data = DATA.assign(shift=offset)
    options = {"max_depth": 2, "cv": 3, "n_jobs": 1} | options
    if method == "hybrid":
        return cart_logit("y ~ x + z", data, offset="shift").fit(**options)
    return lotus("y ~ x + s(z)", data, offset="shift").fit(preset=method, **options)


@pytest.mark.parametrize("shift", [-30, 1e3, -1e6])
@pytest.mark.parametrize("spread", [0, 1])
def test_constant_shift_changes_only_the_intercept(method, shift, spread):
    expected = fit_with_offset(method, spread * NOISE)
    actual = fit_with_offset(method, spread * NOISE + shift)
    is_intercept = expected.params.index.get_level_values("term") == "Intercept"
    assert_allclose(actual.params + shift * is_intercept, expected.params, atol=1e-4)
    assert_allclose(actual.bse, expected.bse, rtol=1e-3)
    assert_allclose(actual.predict(), expected.predict(), atol=1e-5)
    assert "nan" not in str(actual.summary()).split()


@pytest.mark.parametrize("offset", [50 * NOISE, 50 * np.sign(NOISE)])
def test_saturating_offsets_give_the_maximum_likelihood(method, offset):
    results = fit_with_offset(method, offset, cv=None, max_depth=1)
    glm = results.glm() if method == "hybrid" else results.glm(1)
    assert_allclose(glm.model.exog.T @ (DATA.y - glm.fittedvalues), 0, atol=1e-4)
    assert np.abs(results.params).max() < 1e3
    assert np.isfinite(results.bse).all()
    assert "nan" not in str(results.summary()).split()


@pytest.mark.parametrize(
    ("offset", "message"),
    [
        (1e3 * np.sign(NOISE), "from -1000.0 to 1000.0.*logarithm"),
        (np.append(1e6, np.zeros(199)), "from 0.0 to 1000000.0.*clip"),
        (-1e12, "-1000000000000.0.*Subtract"),
        (1e300, r"1e\+300"),
        (1e300 * np.sign(NOISE), r"1e\+300"),
    ],
)
def test_unusable_offsets_raise_with_their_value(method, offset, message):
    with pytest.raises(LotusError, match=f"offset 'shift'.*{message}"):
        fit_with_offset(method, offset)


def test_prediction_accepts_huge_offsets(method):
    results = fit_with_offset(method, NOISE)
    data = DATA.assign(shift=1e6 * np.sign(NOISE))
    assert_allclose(results.predict(data), NOISE > 0)
    assert np.isfinite(results.get_prediction(data).summary_frame()).all(axis=None)
