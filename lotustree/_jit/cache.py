"""The disk cache of compiled functions, keyed on everything that they inline.

numba keys a cached function on its own file. Its machine code also holds callees and
constants from other files, and the SIMD width, so those belong in the key.
"""

import hashlib
import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache, IndexDataCacheFile

from lotustree._jit.target import BOUNDS_CHECK, SIMD_WIDTH

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
# Parsing the sources would add a fifth to the import time. ruff keeps imports absolute.
_IMPORT = re.compile(rb"^from lotustree([\w.]*) import (\([^)]*|.*)", re.MULTILINE)


@cache
def _read_module(path: Path) -> tuple[bytes, list[Path]]:
    """Return the digest of the file `path`, and the package's files that it imports."""
    source = path.read_bytes()
    candidates = []
    for module, names in _IMPORT.findall(source):
        stem = _PACKAGE_DIRECTORY.joinpath(*module.decode().split("."))
        candidates.append(stem)
        if stem.is_dir():
            candidates += [stem / name for name in re.findall(r"\w+", names.decode())]
    files = [stem.with_suffix(".py") for stem in candidates]
    return hashlib.sha256(source).digest(), [file for file in files if file.is_file()]


@cache
def compute_cache_key(path: Path) -> str:
    """Return a digest of `SIMD_WIDTH`, the file `path` and its transitive imports."""
    digests, pending = {}, [path]
    while pending:
        if (current := pending.pop()) not in digests:
            digests[current], imports = _read_module(current)
            pending += imports
    content = b"".join([bytes([SIMD_WIDTH]), *sorted(digests.values())])
    return hashlib.sha256(content).hexdigest()[:16]


class SourceKeyedCache(FunctionCache):
    """numba's function cache, with `compute_cache_key` in its file names.

    Files of another key are never opened: their pickles may name classes that an
    upgrade has removed. Code with bounds checks has its own files under the same key,
    so neither mode evicts the other.
    """

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self._key = compute_cache_key(Path(function.__code__.co_filename))
        mode = ".checked" if BOUNDS_CHECK else ""
        file_stem = f"{self._impl.filename_base}.{self._key}{mode}"
        self._cache_file = IndexDataCacheFile(self.cache_path, file_stem, self._key)

    def save_overload(self, sig: Any, data: Any) -> None:
        """Save the compiled function, and delete its files with other keys."""
        # A full disk or a read-only directory only costs the next process time.
        with suppress(OSError):
            super().save_overload(sig, data)
            function_name = self._impl.filename_base.partition("-")[0]
            for path in Path(self.cache_path).glob(f"{function_name}-*.nb[ic]"):
                if self._key not in path.name:
                    path.unlink()
