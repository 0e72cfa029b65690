import os
import shutil
import subprocess
import sys
from pathlib import Path

import lotustree
from lotustree._jit import cache as compile_cache

CALLEE = """
from lotustree._jit.decorators import jit_internal
from lotustree.probe_constant import FACTOR

@jit_internal
def scale_value(x):
    return FACTOR * x + {shift}
"""
CALLER = """
from lotustree._jit.decorators import jit_entry_point
from lotustree.probe_callee import scale_value

@jit_entry_point
def call_callee(x):
    return scale_value(x)
"""
PROGRAM = """
from lotustree.probe_caller import call_callee
print(call_callee(10), sum(call_callee.stats.cache_hits.values()))
"""


def run_program(directory, bounds_check="0"):
    """Return the compiled caller's value in a new process, and its cache hit count."""
    environment = {**os.environ, "PYTHONPATH": str(directory)}
    environment["LOTUSTREE_BOUNDS_CHECK"] = bounds_check
    environment.pop("NUMBA_CACHE_DIR", None)
    command = [sys.executable, "-B", "-c", PROGRAM]
    output = subprocess.check_output(command, cwd=directory, env=environment)
    return tuple(map(int, output.split()))


def test_next_process_runs_a_changed_callee_or_constant(tmp_path):
    package = tmp_path / "lotustree"
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(lotustree.__file__).parent, package, ignore=ignored)
    (package / "probe_constant.py").write_text("FACTOR = 2\n")
    (package / "probe_callee.py").write_text(CALLEE.format(shift=1))
    (package / "probe_caller.py").write_text(CALLER)
    assert run_program(tmp_path) == (21, 0)
    assert run_program(tmp_path) == (21, 1)

    (package / "probe_callee.py").write_text(CALLEE.format(shift=5))
    assert run_program(tmp_path) == (25, 0)

    (package / "probe_constant.py").write_text("FACTOR = 3\n")
    assert run_program(tmp_path) == (35, 0)
    assert len(list(package.glob("__pycache__/probe_caller.*.nbi"))) == 1

    # Code with bounds checks neither reuses nor evicts the code without.
    assert run_program(tmp_path, bounds_check="1") == (35, 0)
    assert run_program(tmp_path) == (35, 1)


def test_cache_key_depends_on_simd_width(monkeypatch):
    compute_key = compile_cache.compute_cache_key.__wrapped__
    path = Path(compile_cache.__file__)
    native_key = compute_key(path)
    monkeypatch.setattr(compile_cache, "SIMD_WIDTH", 2)
    assert compute_key(path) != native_key
