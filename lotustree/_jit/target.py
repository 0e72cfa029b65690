"""The settings, besides the source, that determine the generated machine code."""

import os

from llvmlite import binding

SIMD_WIDTH = 8 if binding.get_host_cpu_features().get("avx512f") else 4
# For development: compiled code raises IndexError at an out-of-bounds array access.
BOUNDS_CHECK = os.environ.get("LOTUSTREE_BOUNDS_CHECK") == "1"
