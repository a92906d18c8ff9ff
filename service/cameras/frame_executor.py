"""Share the CPU cores among cameras."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from ...models.parallelism import LoadCounter, get_core_count

_Result = TypeVar("_Result")

_MIN_THREAD_COUNT = 2
"""So that on one core a camera's key frame does not stop the other cameras."""


class FrameExecutor:
    """Processes cameras' frames in order of arrival, no more at once than there are cores.

    Further threads would only contend for the GIL and the caches, and each would finish later.
    """

    def __init__(self, load: LoadCounter | None = None) -> None:
        """`load` is the model's counter. Frames count as jobs, so concurrent ones use a core each.

        None means that a cluster classifies. A frame then mostly waits, so there is no limit.
        """
        self._load = load
        self._pool = ThreadPoolExecutor(max(get_core_count(), _MIN_THREAD_COUNT), "frames")

    def run_job(self, job: Callable[[], _Result]) -> _Result:
        """Wait for a free core, call `job`, and return its result."""
        if (load := self._load) is None:
            return job()

        def run_counted_job() -> _Result:
            with load.track_job():
                return job()

        return self._pool.submit(run_counted_job).result()

    def close(self) -> None:
        self._pool.shutdown()
