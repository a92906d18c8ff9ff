"""Keep a frame source running: report each failure and restart it with exponential backoff."""

import logging
import threading
import time
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Generic, Protocol, TypeVar

from ..errors import InputError
from ..frame import Frame
from ..source_types import Source, SourceOptions
from .device import Device
from .process import DriverProcess

log = logging.getLogger(__name__)

# Backoff runs from one start to the next, so an attempt that timed out restarts immediately.
_INITIAL_BACKOFF_S = 0.25
_MAX_BACKOFF_S = 1.5  # With the startup of a process, this bounds reconnection to 3 s.
_BACKOFF_RESET_S = 5.0
"""An attempt that runs this long resets the backoff."""
_FAILED_PROCESS_GRACE_S = 0.15
_JOIN_TIMEOUT_S = 0.5

_Frame = TypeVar("_Frame", covariant=True)


class FrameProducer(Protocol[_Frame]):
    """A source of frames that can be restarted after a failure."""

    def frames(self, report: Callable[[str], None]) -> Generator[_Frame, None, None]:
        """Make one attempt. `report` receives problems as soon as they are known."""
        ...

    def interrupt(self) -> None:
        """From another thread, end the current attempt and any later one promptly."""


class CameraProducer:
    """A live camera; each attempt starts a new driver process."""

    def __init__(self, device: Device, address: str, options: SourceOptions) -> None:
        self._device = device
        self._source = device.open_source(address, options)
        self._address = device.resolve_address(address, options)
        self._watchdog = device.create_watchdog(self._address)
        self._process: DriverProcess | None = None
        self._is_interrupted = False

    def frames(self, report: Callable[[str], None]) -> Generator[Frame, None, None]:
        source: Source = replace(self._source, read=partial(self._read_frames, report))
        return source.frames()

    def interrupt(self) -> None:
        self._is_interrupted = True
        if self._process:
            self._process.close()

    def _read_frames(self, report: Callable[[str], None]) -> Generator[Frame, None, None]:
        with self._device.start_process(self._address) as process:
            self._process = process
            if self._is_interrupted:
                return
            try:
                yield from self._watchdog.read_frames(process, report)
            except InputError as error:
                report(str(error))  # Before the wait for a hung process to be killed.
                process.close(_FAILED_PROCESS_GRACE_S)


class Supervisor(Generic[_Frame]):
    """Runs `producer` on a background thread, which calls the two callbacks, until stopped."""

    def __init__(
        self,
        producer: FrameProducer[_Frame],
        on_frame: Callable[[_Frame], None],
        on_problem: Callable[[str], None],
    ) -> None:
        self.restarts = 0
        self._producer, self._on_frame, self._on_problem = producer, on_frame, on_problem
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._run, name="supervisor", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """Release the source. Returns within 2 s, even if a driver hangs."""
        self._stop_event.set()
        self._producer.interrupt()
        if self._thread.is_alive():
            self._thread.join(_JOIN_TIMEOUT_S)

    def _run(self) -> None:
        backoff_s = _INITIAL_BACKOFF_S
        while True:
            start_s = time.monotonic()
            try:
                self._forward_frames()
            except InputError as error:
                self._on_problem(str(error))
            except Exception as error:
                log.debug("a source failed", exc_info=True)
                self._on_problem(f"the source failed: {error!r}")
            if time.monotonic() - start_s > _BACKOFF_RESET_S:
                backoff_s = _INITIAL_BACKOFF_S
            if self._stop_event.wait(start_s + backoff_s - time.monotonic()):
                return
            backoff_s = min(2 * backoff_s, _MAX_BACKOFF_S)
            self.restarts += 1

    def _forward_frames(self) -> None:
        with closing(self._producer.frames(self._on_problem)) as frames:
            for frame in frames:
                if self._stop_event.is_set():
                    return
                self._on_frame(frame)
