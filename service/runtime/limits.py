"""Limits on clients, bytes and queued work. Exceeding one raises; it never blocks."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import ParamSpec, TypeVar

from ...drivers.errors import UnavailableError
from ..settings import MB, LimitSettings

P = ParamSpec("P")
T = TypeVar("T")

_MAX_CONCURRENT_DOWNLOADS = 4


class Quota:
    """A non-blocking counting semaphore. Only the event loop uses it, so it needs no lock."""

    def __init__(self, limit: int, resource_name: str) -> None:
        self.limit = limit
        self.resource_name = resource_name
        self.used = 0

    def acquire(self, amount: int = 1) -> None:
        """Reserve `amount`, or raise UnavailableError if that would exceed `limit`."""
        if self.used + amount > self.limit:
            raise UnavailableError(
                f"busy: the limit of {self.limit:,} {self.resource_name} is reached"
            )
        self.used += amount

    def release(self, amount: int = 1) -> None:
        self.used -= amount


class BoundedExecutor:
    """A thread pool for blocking work, with a bounded queue."""

    def __init__(self, name: str, thread_count: int, queue_size: int) -> None:
        self.jobs = Quota(thread_count + queue_size, f"{name} jobs")
        self._pool = ThreadPoolExecutor(thread_count, name)

    async def __call__(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        self.jobs.acquire()
        try:
            return await asyncio.wrap_future(self._pool.submit(function, *args, **kwargs))
        finally:
            self.jobs.release()

    def close(self) -> None:
        """Wait for the running jobs and cancel the queued ones."""
        self._pool.shutdown(cancel_futures=True)


class Quotas:
    """The resources that all clients together may hold at one time."""

    def __init__(self, limits: LimitSettings) -> None:
        self.requests = Quota(limits.requests, "open requests")
        self.websockets = Quota(limits.websockets, "WebSockets")
        self.buffered = Quota(limits.buffered_mb * MB, "buffered bytes")
        self.downloads = Quota(_MAX_CONCURRENT_DOWNLOADS, "downloads of the model")
