"""Sharing CPU cores between requests, cameras and teaching."""

import itertools
import math
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import cv2
from threadpoolctl import threadpool_limits

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")
_ITEMS_PER_THREAD = 16
"""Items are drawn in batches of this many per thread, which bounds memory use."""


def get_core_count() -> int:
    """Return the cores that this process may use: its affinity, capped by a cgroup CPU quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(math.ceil(min(count or 1, _read_cpu_quota())), 1)


def limit_native_threads() -> None:
    """Make BLAS and OpenCV single-threaded in this process: on small arrays, pools only contend.

    This is for programs. The library itself never calls it.
    """
    # SciPy bundles its own BLAS, and only libraries that are already loaded can be limited.
    import scipy.linalg  # noqa: F401

    threadpool_limits(1, user_api="blas")
    cv2.setNumThreads(1)


class LoadCounter:
    """Counts the threads that have a job, so that only one that runs alone takes several cores."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._thread_ids: list[int] = []

    @contextmanager
    def track_job(self) -> Iterator[bool]:
        """Count the block as a job. Yields whether no other thread had one when it began."""
        thread_id = threading.get_ident()
        with self._lock:
            self._thread_ids.append(thread_id)
            is_exclusive = set(self._thread_ids) == {thread_id}
        try:
            yield is_exclusive
        finally:
            with self._lock:
                self._thread_ids.remove(thread_id)


def map_parallel(function: Callable[[_Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
    """Map on all cores, in order. `items` is iterated on the caller's thread."""
    iterator, thread_count = iter(items), get_core_count()
    with ThreadPoolExecutor(thread_count) as pool:
        while batch := list(itertools.islice(iterator, _ITEMS_PER_THREAD * thread_count)):
            yield from pool.map(function, batch)


def _read_cpu_quota() -> float:
    """Return the lowest CPU quota, in cores, of this process's cgroup and its ancestors."""
    quota_files = [[_CGROUP_ROOT / f"cpu/cpu.cfs_{name}_us" for name in ("quota", "period")]]
    group = Path()
    with suppress(OSError):
        group = Path(_CGROUP_MEMBERSHIP.read_text().partition("0::/")[2].strip())
    quota_files += [[_CGROUP_ROOT / path / "cpu.max"] for path in (group, *group.parents)]
    quotas = [math.inf]
    for paths in quota_files:
        # No limit is "max" in cgroup v2 and -1 in v1.
        with suppress(OSError, ValueError):
            quota_us, period_us = map(int, " ".join(path.read_text() for path in paths).split())
            quotas.append(quota_us / period_us if quota_us > 0 else math.inf)
    return min(quotas)
