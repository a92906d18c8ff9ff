"""Numba decorators with one set of options, chosen for a short first compilation.

A kernel is scalar loops over arrays that its caller allocates. Each NumPy function, array
expression or allocation inside one would be compiled on a user's first run, at 0.1 to 2 s each.
"""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, TypeVar, cast

from filelock import FileLock
from numba import njit
from numba.core import config
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import register_jitable

_Function = TypeVar("_Function", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    # Reordering allows SIMD. The flags that assume finite values are left out.
    "fastmath": {"afn", "arcp", "contract", "nsz", "reassoc"},
    "no_cfunc_wrapper": True,
    # No reference counting: array views cost nothing, and an allocation fails to compile.
    "_nrt": False,
}
_LOCK_TIMEOUT_S = 30


def jit_kernel(function: _Function) -> _Function:
    """Compile `function` on its first call and cache it on disk. It runs without the GIL.

    It returns scalars or nothing, and is compiled again for each dtype, for a strided array and
    for a read-only one. A process that needs it while another compiles it waits for that result.
    """
    if getattr(config, "DISABLE_JIT", False):
        return function
    dispatcher: Any = njit(cache=True, nogil=True, **_OPTIONS)(function)
    load_or_compile = dispatcher.compile
    lock_path = Path(dispatcher.stats.cache_path, f"{function.__module__}.{function.__name__}.lock")

    def compile_exclusively(signature: object) -> object:
        with global_compiler_lock, ExitStack() as stack:
            with suppress(OSError):  # Without the lock, the work is only done twice.
                stack.enter_context(FileLock(lock_path, timeout=_LOCK_TIMEOUT_S))
            return load_or_compile(signature)

    dispatcher.compile = compile_exclusively
    return dispatcher


def jit_inline(function: _Function) -> _Function:
    """Let kernels call `function`, which LLVM inlines. Python callers run it uncompiled."""
    return cast(_Function, register_jitable(forceinline=True, **_OPTIONS)(function))
