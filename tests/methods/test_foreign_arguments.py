"""Arguments of statsmodels and partykit get an error with lotustree's spelling."""

import pytest

from lotustree import LotusError, cart_logit, datasets, lotus, mlrp


@pytest.mark.parametrize("method", [lotus, cart_logit, mlrp])
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("minsize", "min_leaf= to fit"),
        ("maxdepth", "max_depth= to fit"),
        ("cluster", "groups="),
        ("cov_kwds", "groups="),
        ("parm", "focus="),
        ("cores", "n_jobs="),
        ("disp", "progress="),
        ("maxiter", "omit it"),
        ("na_action", "missing= to fit"),
        ("weights", "freq_weights="),
    ],
)
def test_error_gives_our_spelling(method, name, expected):
    birth = datasets.birth()
    with pytest.raises(LotusError, match=expected):
        method("low ~ age", birth, **{name: 1})
    with pytest.raises(TypeError, match=expected):
        method("low ~ age", birth).fit(**{name: 1})


def test_error_names_only_arguments_of_this_method():
    model = mlrp("low ~ age", datasets.birth())
    with pytest.raises(LotusError, match="no equivalent"):
        model.fit(cluster="race")
    with pytest.raises(LotusError, match=r"Pass freq_weights= to mlrp\(\)\."):
        model.fit(freq_weights="age")
    with pytest.raises(TypeError, match="unexpected keyword"):
        model.fit(unknown=1)
