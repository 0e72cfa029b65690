"""The decorators that compile lotustree's loops with numba.

Compiled functions allocate nothing: their callers pass every buffer. Without
reference counting they compile in half the time, and threads do not contend.
"""

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from numba.core import event
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.extending import register_jitable

from lotustree._jit.cache import SourceKeyedCache
from lotustree._jit.target import BOUNDS_CHECK

Compiled = Callable[..., Any]

_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "_nrt": False,
    "boundscheck": BOUNDS_CHECK,
}


def jit_entry_point(function: Compiled) -> Compiled:
    """Compile a function that Python calls, and cache it on disk if possible."""
    dispatcher: Any = numba.njit(function, **_OPTIONS)
    with suppress(RuntimeError):  # numba found no writable cache directory
        dispatcher._cache = SourceKeyedCache(function)
    return dispatcher


def jit_internal(function: Compiled) -> Compiled:
    """Mark a function that only compiled code calls.

    Unlike `njit`, this does not compile it again for each constant argument.
    """
    return register_jitable(pipeline_class=_InternalCompiler, **_OPTIONS)(function)


def jit_inline(function: Compiled) -> Compiled:
    """Mark a `jit_internal` function that is always inlined into its callers."""
    options = {"pipeline_class": _InternalCompiler, "forceinline": True, **_OPTIONS}
    return register_jitable(**options)(function)


class _InternalLibrary(JITCodeLibrary):
    """Defers optimization and code generation to the entry point.

    numba would repeat both for a function and all its callees at every level of the
    call graph. Should it rename these methods, compiling only gets slower.
    """

    _final_module: Any

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        module, self._final_module = self._final_module, self._final_module.clone()
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = "available_externally"
        super()._finalize_final_module()
        self._final_module = module


class _InternalCompiler(Compiler):
    def compile_extra(self, func: Compiled) -> Any:
        codegen = self.state.targetctx.codegen()
        self.state.library = _InternalLibrary(codegen, func.__qualname__)
        return super().compile_extra(func)


class _CompileNotice(event.Listener):
    """Prints a notice, once, when a search function is not in the cache."""

    is_shown = False

    def on_start(self, compile_event: Any) -> None:
        module_name = compile_event.data["dispatcher"].py_func.__module__ or ""
        if not self.is_shown and ".search." in module_name:
            self.is_shown = True
            print(
                "lotustree: compiling the search, which can take half a minute. "
                "Later runs load it from a cache.",
                file=sys.stderr,
            )

    def on_end(self, compile_event: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())
