"""A camera's newest frame and its status."""

import threading
import time
from collections import deque
from dataclasses import replace

from ...drivers.errors import InputError
from ...drivers.frame import Frame
from ...drivers.live import DEVICES, split_spec
from ...drivers.live.supervisor import CameraProducer, FrameProducer, Supervisor
from ...drivers.live.watchdog import FRAME_TIMEOUT_S
from ...drivers.sources import SourceOptions, open_source
from .playback import FrameLoader, PlaybackProducer, SimulatorProducer
from .schemas import BufferStatus

PUSH = "push"
"""The SOURCE of a camera whose frames are sent to the service."""

_FPS_WINDOW_FRAME_COUNT = 30


class LatestFrameBuffer:
    """Holds one frame, the newest. Without a `producer`, frames are pushed through `put`."""

    def __init__(self, producer: FrameProducer[Frame | FrameLoader] | None = None) -> None:
        self.playback = producer if isinstance(producer, PlaybackProducer) else None
        self._supervisor = Supervisor(producer, self.put, self.fail) if producer else None
        self.sender: object | None = None
        """The connection that pushes frames. Only the event loop uses it."""
        self._changed = threading.Condition()
        self._newest: tuple[Frame | FrameLoader, float, int] | None = None
        """A frame, its time and its number."""
        self._problem = None if producer else "no frame has been pushed yet"
        self._arrival_times_s: deque[float] = deque(maxlen=_FPS_WINDOW_FRAME_COUNT)
        self._frame_count = self._dropped_count = 0
        self.is_stopped = False

    @property
    def is_pushed(self) -> bool:
        return self._supervisor is None

    def start(self) -> None:
        if self._supervisor:
            self._supervisor.start()

    def stop(self) -> None:
        """Release the camera and unblock `pop_frame`. Takes under 2 s, even if a driver hangs."""
        with self._changed:
            self.fail("stopped")
            self.is_stopped = True
            self._changed.notify_all()
        if self._supervisor:
            self._supervisor.stop()

    def put(self, frame: Frame | FrameLoader) -> None:
        """Make `frame` the newest. Its `time_s` is Unix time, or None for now."""
        with self._changed:
            if self.is_stopped:
                return
            self._check_frame_timeout()
            time_s = frame.time_s if isinstance(frame, Frame) else None
            self._dropped_count += self._newest is not None
            self._newest = frame, time.time() if time_s is None else time_s, self._frame_count
            self._frame_count += 1
            self._problem = None
            self._arrival_times_s.append(time.monotonic())
            self._changed.notify_all()

    def fail(self, problem: str) -> None:
        """Mark the camera down until its next frame, and drop the buffered frame."""
        with self._changed:
            if not self.is_stopped:
                self._dropped_count += self._newest is not None
                self._newest, self._problem = None, problem
                self._arrival_times_s.clear()

    def wait_for_frame(self, timeout_s: float) -> bool:
        """Return whether a frame is buffered, waiting up to `timeout_s`."""
        with self._changed:
            self._check_frame_timeout()
            self._changed.wait_for(lambda: self._newest or self.is_stopped, timeout_s)
            return self._newest is not None

    def pop_frame(self, timeout_s: float) -> Frame | None:
        """Remove and return the buffered frame, waiting up to `timeout_s` for one."""
        with self._changed:
            self.wait_for_frame(timeout_s)
            newest, self._newest = self._newest, None
        if newest is None:
            return None
        frame, time_s, number = newest
        return replace(frame if isinstance(frame, Frame) else frame(), time_s=time_s, number=number)

    def get_status(self) -> BufferStatus:
        with self._changed:
            self._check_frame_timeout()
            arrival_times_s = self._arrival_times_s
            span_s = arrival_times_s[-1] - arrival_times_s[0] if arrival_times_s else 0.0
            return BufferStatus(
                state="down" if self._problem else "streaming" if arrival_times_s else "starting",
                problem=self._problem,
                frames=self._frame_count,
                dropped=self._dropped_count,
                restarts=self._supervisor.restarts if self._supervisor else 0,
                fps=round((len(arrival_times_s) - 1) / span_s, 1) if span_s else 0.0,
            )

    def _check_frame_timeout(self) -> None:
        times_s = self._arrival_times_s
        if self.is_pushed and times_s and time.monotonic() > times_s[-1] + FRAME_TIMEOUT_S:
            self.fail(f"no frame has been pushed for {FRAME_TIMEOUT_S:g} s")


def open_frame_buffer(
    spec: str, options: SourceOptions | None = None, speed: float = 1.0
) -> LatestFrameBuffer:
    """Return a buffer, not yet started, for any SOURCE or for `push`.

    An invalid `spec` raises InputError. A camera that is only absent does not.
    """
    source = None if spec == PUSH else open_source(spec, options or SourceOptions())
    if source and not source.live:
        return LatestFrameBuffer(PlaybackProducer(source, speed))
    if speed != 1:
        raise InputError(f"speed is {speed:g}, but {spec} is live: only a recording has a speed")
    if source is None:
        return LatestFrameBuffer()
    if source.kind in DEVICES:
        return LatestFrameBuffer(
            CameraProducer(DEVICES[source.kind], split_spec(spec)[1], source.options)
        )
    return LatestFrameBuffer(SimulatorProducer(source))
