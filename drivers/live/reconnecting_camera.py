"""A live camera for use in your own process, with the service's reconnection."""

import logging
import threading
from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from typing import Self

from ..errors import UnavailableError
from ..frame import Frame
from ..source_types import SourceOptions
from .registry import get_device, split_spec
from .supervisor import CameraProducer, Supervisor

log = logging.getLogger(__name__)


class ReconnectingCamera:
    """Reads the device `spec` in the background and reopens it after every failure.

    Only the newest frame is kept, so a slow reader skips frames and never receives a backlog.
    An invalid `spec` raises InputError; a camera that is merely absent is waited for.
    """

    def __init__(self, spec: str, options: SourceOptions = SourceOptions()) -> None:
        kind, address = split_spec(spec)
        producer = CameraProducer(get_device(kind), address, options)
        self.problem: str | None = None
        """Why the camera is down; None while it starts or streams."""
        self._spec = spec
        self._condition = threading.Condition()
        self._latest_frame: Frame | None = None
        self._frame_numbers = count()
        self._is_closed = False
        self._supervisor = Supervisor(producer, self._on_frame, self._on_problem)
        self._supervisor.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Frame]:
        """Yield the newest frames, blocking through outages, until `close` is called."""
        while frame := self._wait_for_frame(None):
            yield frame

    @property
    def restart_count(self) -> int:
        return self._supervisor.restarts

    def read_frame(self, timeout_s: float | None = None) -> Frame:
        """Return the newest unread frame. Raises UnavailableError, with the cause, on timeout."""
        if frame := self._wait_for_frame(timeout_s):
            return frame
        if self._is_closed:
            raise UnavailableError(f"{self._spec} is closed")
        cause = f": {self.problem}" if self.problem else ""
        raise UnavailableError(f"{self._spec} sent no frame in {timeout_s:g} s{cause}")

    def close(self) -> None:
        """Release the camera and end any iteration. Any thread may call this."""
        with self._condition:
            self._is_closed = True
            self._condition.notify_all()
        self._supervisor.stop()

    def _wait_for_frame(self, timeout_s: float | None) -> Frame | None:
        with self._condition:
            self._condition.wait_for(lambda: self._latest_frame or self._is_closed, timeout_s)
            frame, self._latest_frame = self._latest_frame, None
            return None if self._is_closed else frame

    def _on_frame(self, frame: Frame) -> None:
        with self._condition:
            self._latest_frame = replace(frame, number=next(self._frame_numbers))
            self.problem = None
            self._condition.notify_all()

    def _on_problem(self, problem: str) -> None:
        if problem != self.problem:
            log.warning("%s is down: %s", self._spec, problem)
        with self._condition:
            self._latest_frame, self.problem = None, problem
