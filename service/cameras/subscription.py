"""Wait for a camera's results on the event loop."""

import asyncio
import time
from contextlib import ExitStack, suppress
from typing import Self

from ...drivers.errors import UnavailableError
from .results import Result
from .worker import CameraWorker

POLL_INTERVAL_S = 0.2
"""How often a waiting client checks whether the camera is down."""


class ResultSubscription:
    """One client's slot for a camera's newest result, so that a slow client delays no other."""

    def __init__(self, camera: CameraWorker, poses: bool = False) -> None:
        """With `poses`, it receives only results that have objects' poses."""
        self.camera = camera
        self.poses = poses
        self._resources = ExitStack()
        self._result: Result | None = None
        self._filled = asyncio.Event()
        self._loop = asyncio.get_running_loop()

    def __enter__(self) -> Self:
        self._resources.callback(self.camera.subscribe(self._on_result))
        if self.poses:
            self._resources.enter_context(self.camera.request_poses())
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    async def receive_result(self, timeout_s: float = POLL_INTERVAL_S) -> Result | None:
        """Return a result that arrived since the previous call, or None after `timeout_s`."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                await self._filled.wait()
        if not self._filled.is_set():
            return None
        self._filled.clear()
        result, self._result = self._result, None
        # A result is stale if the camera went down while it was in the slot.
        return result if self.camera.latest else None

    async def wait_for_result(self, time_s: float, timeout_s: float) -> Result:
        """Return the first result captured after the Unix time `time_s`."""
        deadline = time.monotonic() + timeout_s
        result = self.camera.latest
        while result is None or result.time_s <= time_s or not self._is_usable(result):
            self.camera.check_is_up()
            if (remaining_s := deadline - time.monotonic()) <= 0:
                raise UnavailableError(
                    f"camera {self.camera.name} gave no frame captured after {time_s:.3f} "
                    f"within {timeout_s:g} s"
                )
            result = await self.receive_result(min(remaining_s, POLL_INTERVAL_S))
        return result

    def _on_result(self, result: Result) -> None:
        if self._is_usable(result):
            self._loop.call_soon_threadsafe(self._fill_slot, result)

    def _is_usable(self, result: Result) -> bool:
        return result.has_poses or not self.poses

    def _fill_slot(self, result: Result) -> None:
        self._result = result
        self._filled.set()
