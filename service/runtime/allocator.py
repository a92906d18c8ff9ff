"""Configure glibc's `malloc` for a long-running, multithreaded process. Elsewhere it does nothing.

By default each thread allocates from one of up to eight arenas per core. Each arena stays at its
own peak size, so resident memory creeps up for hours although nothing leaks.
"""

import ctypes
import platform
import threading
import time
from functools import cache

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
"""The parameters of `mallopt`."""
_MMAP_THRESHOLD_BYTES = 32 << 20
"""glibc's maximum. A frame's arrays then reuse heap pages instead of faulting in new ones."""
_TRIM_THRESHOLD_BYTES = 2 * _MMAP_THRESHOLD_BYTES
_TRIM_INTERVAL_S = 5.0


@cache  # One trimming thread, however often this is called.
def configure_allocator() -> None:
    """Use one arena, and periodically release its free pages. Call it before starting threads."""
    if platform.libc_ver()[0] != "glibc":
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_ARENA_MAX, 1)
    libc.mallopt(_M_MMAP_THRESHOLD, _MMAP_THRESHOLD_BYTES)
    libc.mallopt(_M_TRIM_THRESHOLD, _TRIM_THRESHOLD_BYTES)

    def trim_periodically() -> None:
        while True:
            time.sleep(_TRIM_INTERVAL_S)
            libc.malloc_trim(ctypes.c_size_t(0))

    threading.Thread(target=trim_periodically, name="malloc_trim", daemon=True).start()
