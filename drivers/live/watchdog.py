"""Detect a camera that has stopped sending frames or repeats a frozen one."""

import time
from collections.abc import Callable, Iterator

import numpy as np

from ..errors import UnavailableError
from ..frame import Frame
from .process import STARTUP_TIMEOUT_S, DriverProcess

FRAME_TIMEOUT_S = 1.5
"""The default maximum interval between two frames of a streaming camera."""


class Watchdog:
    """Monitors one camera across successive driver processes."""

    def __init__(
        self,
        first_frame_timeout_s: float,
        frame_timeout_s: float,
        allows_repeated_frames: bool,
        list_access_errors: Callable[[], list[str]],
    ) -> None:
        self._first_frame_timeout_s = first_frame_timeout_s
        self._frame_timeout_s = frame_timeout_s
        self._allows_repeated_frames = allows_repeated_frames
        self._list_access_errors = list_access_errors
        # Outlives each process, or a frozen frame would count as new after every restart.
        self._previous_frame: Frame | None = None

    def read_frames(
        self, process: DriverProcess, on_absent: Callable[[str], None] | None = None
    ) -> Iterator[Frame]:
        """Yield each new frame until `process` is closed; raise UnavailableError on any failure.

        With `on_absent`, a camera that cannot be opened is reported to it and waited for.
        """
        timeout_message = f"the camera did not open in {STARTUP_TIMEOUT_S:g} s"
        deadline = time.monotonic() + STARTUP_TIMEOUT_S
        is_frozen = False
        while True:
            try:
                received = process.receive(deadline - time.monotonic())
            except TimeoutError:
                raise UnavailableError(timeout_message) from None
            if received is None:
                return
            if isinstance(received, dict) and "absent" in received:
                problem = "; ".join(
                    dict.fromkeys([received["absent"], *self._list_access_errors()])
                )
                if on_absent is None or received["is_last_attempt"]:
                    raise UnavailableError(problem)
                on_absent(problem)
                deadline = time.monotonic() + STARTUP_TIMEOUT_S
            elif isinstance(received, dict):
                timeout_s = self._first_frame_timeout_s
                timeout_message = f"the camera opened but sent no frame in {timeout_s:g} s"
                deadline = time.monotonic() + timeout_s
            elif self._is_repeated(received):
                timeout_message = "the camera is frozen: it repeats one frame"
                if not is_frozen:
                    is_frozen = True
                    deadline = min(deadline, time.monotonic() + self._frame_timeout_s)
                if time.monotonic() > deadline:
                    raise UnavailableError(timeout_message)
            else:
                self._previous_frame = received
                yield received
                timeout_message = f"the camera is silent: no frame for {self._frame_timeout_s:g} s"
                is_frozen, deadline = False, time.monotonic() + self._frame_timeout_s

    def _is_repeated(self, frame: Frame) -> bool:
        """Sensor noise makes consecutive frames differ, unless they have no valid depth."""
        previous = self._previous_frame
        if self._allows_repeated_frames or previous is None:
            return False
        return np.array_equal(frame.depth_m, previous.depth_m) and bool(frame.depth_m.any())
