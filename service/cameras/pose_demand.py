"""Run pose tracking only while some client uses the poses."""

import math
import time
from collections.abc import Callable, Generator
from contextlib import contextmanager

from ...models.scene.follow import PoseTracker

_LINGER_S = 30.0
"""Tracking continues this long after a request, so that a polling client gets tracked poses."""


class PoseDemand:
    """The open requests for one camera's poses, or as a `parent` for all cameras'. Thread-safe."""

    def __init__(
        self, create_tracker: Callable[[], PoseTracker] | None, parent: "PoseDemand | None" = None
    ) -> None:
        self.create_tracker = create_tracker
        self._parent = parent
        self._requests: set[object] = set()
        self._expiry_s = -math.inf

    @property
    def is_active(self) -> bool:
        is_requested = bool(self._requests) or time.monotonic() < self._expiry_s
        return is_requested or (self._parent is not None and self._parent.is_active)

    @contextmanager
    def open_request(self) -> Generator[None]:
        self._requests.add(key := object())
        try:
            yield
        finally:
            self._expiry_s = time.monotonic() + _LINGER_S
            self._requests.remove(key)

    def select_tracker(self, current: PoseTracker | None) -> PoseTracker | None:
        """Return the tracker for the next frame: `current`, a new one, or None without demand."""
        if not (self.is_active and self.create_tracker):
            return None
        return current or self.create_tracker()
