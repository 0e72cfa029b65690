"""The mode is fixed at import, so each test runs a program in a subprocess."""

import os
import subprocess
import sys
from pathlib import Path


def run_with_bounds_check(module_name):
    environment = {**os.environ, "LOTUSTREE_BOUNDS_CHECK": "1"}
    # Optimization changes no index, and would double the compile time.
    environment["NUMBA_OPT"] = "0"
    process = subprocess.run(
        [sys.executable, "-m", f"tests._jit.{module_name}"],
        cwd=Path(__file__).parents[2],
        env=environment,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    return process.stdout.split()


def test_exactly_the_out_of_bounds_accesses_raise():
    assert run_with_bounds_check("probe_accesses") == ["passed"]


def test_fits_of_all_methods_stay_in_bounds():
    assert set(run_with_bounds_check("probe_fits")) == {"lotus", "cart_logit", "mlrp"}
