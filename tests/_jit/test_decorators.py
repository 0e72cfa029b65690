import math

import pytest
from numba.core.caching import CacheImpl, IndexDataCacheFile

from lotustree._jit.decorators import jit_entry_point


def replace_nan(value):
    return 0.0 if math.isnan(value) else value


def raise_permission_error(*args):
    raise PermissionError("read-only file system")


@pytest.mark.parametrize(
    ("owner", "attribute", "replacement"),
    [
        (CacheImpl, "_locator_classes", []),
        (IndexDataCacheFile, "save", raise_permission_error),
    ],
)
def test_function_compiles_without_a_writable_cache(
    owner, attribute, replacement, monkeypatch
):
    monkeypatch.setattr(owner, attribute, replacement)
    function = jit_entry_point(replace_nan)
    assert function(math.nan) == 0  # fastmath would assume that there is no NaN
    assert function(2.0) == 2
    assert function.targetoptions["nogil"]
    assert not function.stats.cache_hits
