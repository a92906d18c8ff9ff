"""Play a recording, or the simulator, in place of a camera."""

import shutil
import tempfile
import threading
import time
import weakref
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import IO

from ...drivers import message
from ...drivers.errors import InputError
from ...drivers.frame import Frame
from ...drivers.sources import DEFAULT_FPS, Source, compute_frame_interval_s

FrameLoader = Callable[[], Frame]
"""Returns a frame that is read only if it is processed, so that dropping it costs nothing."""

_MAX_CACHE_BYTES = 512 * 2**20
_MAX_CACHE_DISK_FRACTION = 1 / 8
_PAUSED_REPEAT_INTERVAL_S = 0.1
_MAX_FRAME_INTERVAL_S = 1.0
"""At a low speed the current frame is repeated this often, so that clients do not time out."""


class SimulatorProducer:
    """A source that paces itself and needs no driver process."""

    def __init__(self, source: Source) -> None:
        self._source = source

    def frames(self, report: Callable[[str], None]) -> Generator[Frame, None, None]:
        yield from self._source.frames()

    def interrupt(self) -> None:
        """Do nothing: `frames` blocks for one frame interval at most."""


class PlaybackProducer:
    """Loops a recording at `speed` times its own rate. While paused, it repeats one frame."""

    def __init__(self, source: Source, speed: float = 1.0) -> None:
        self.speed = speed
        self.paused = False
        self._source = source
        self._interrupted = False
        self._changed = threading.Condition()

    def set_playback(self, speed: float | None = None, paused: bool | None = None) -> None:
        """Change the values that are not None. It takes effect at once, from any thread."""
        with self._changed:
            self.speed = self.speed if speed is None else speed
            self.paused = self.paused if paused is None else paused
            self._changed.notify_all()

    def interrupt(self) -> None:
        with self._changed:
            self._interrupted = True
            self._changed.notify_all()

    def frames(self, report: Callable[[str], None]) -> Generator[Frame | FrameLoader, None, None]:
        previous, due_s, interval_s = None, time.monotonic(), 1 / DEFAULT_FPS
        cache = _FrameCache(self._source)
        while not self._interrupted:
            with closing(cache.read_frames()) as frames:
                for frame, recorded_interval_s in frames:
                    if previous is not None:
                        interval_s = recorded_interval_s or interval_s
                        due_s = yield from self._hold_frame(previous, due_s, interval_s)
                    yield frame
                    previous = frame
            if previous is None:
                raise InputError("the recording holds no frames")

    def _hold_frame(
        self, frame: Frame | FrameLoader, start_s: float, interval_s: float
    ) -> Generator[Frame | FrameLoader, None, float]:
        """Wait until `interval_s` of the recording have played since `start_s`; return that time.

        `frame` is repeated during a long wait. A late reader gets no burst of frames afterwards.
        """
        repeated_s = start_s
        due_s = time.monotonic()
        while True:
            with self._changed:
                now_s = time.monotonic()
                if self.paused:
                    start_s, due_s = now_s, float("inf")
                    repeat_s = repeated_s + _PAUSED_REPEAT_INTERVAL_S
                else:
                    due_s = max(start_s + interval_s / self.speed, min(due_s, now_s))
                    repeat_s = repeated_s + _MAX_FRAME_INTERVAL_S
                if self._interrupted or now_s >= due_s:
                    return min(due_s, now_s)
                if now_s < repeat_s:
                    self._changed.wait(min(due_s, repeat_s) - now_s)
                    continue
            repeated_s = now_s
            yield frame


class _FrameCache:
    """Keeps a short recording decoded, because PNG at 30 frames a second takes much of a core.

    The frames are in an anonymous temporary file, whose pages the system can reclaim. It stays
    open for as long as a loader refers to the cache.
    """

    def __init__(self, source: Source) -> None:
        self._source = source
        self._file: IO[bytes] | None = None
        self._read_lock = threading.Lock()
        self._entries: list[tuple[int, int, float | None]] = []
        """Each frame's offset and size in the file, and its interval from the previous frame."""
        self._free_bytes = 0.0
        self._is_complete = False
        with suppress(OSError):  # Without a writable directory, every pass decodes.
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            weakref.finalize(self, self._file.close)
            disk_bytes = shutil.disk_usage(tempfile.gettempdir()).free
            self._free_bytes = min(_MAX_CACHE_BYTES, disk_bytes * _MAX_CACHE_DISK_FRACTION)

    def read_frames(self) -> Generator[tuple[Frame | FrameLoader, float | None], None, None]:
        """Yield one pass: each frame without its time, and the seconds since the previous one."""
        if self._file and self._is_complete:
            for offset, size, interval_s in self._entries:
                yield partial(self._load_frame, self._file, offset, size), interval_s
            return
        previous = None
        with closing(self._source.frames()) as frames:
            for frame in frames:
                interval_s = None if previous is None else compute_frame_interval_s(previous, frame)
                previous, untimed = frame, replace(frame, time_s=None)
                self._store_frame(untimed, interval_s)
                yield untimed, interval_s
        self._is_complete = True

    def _load_frame(self, file: IO[bytes], offset: int, size: int) -> Frame:
        with self._read_lock:
            file.seek(offset)
            data = file.read(size)
        return message.decode(data)[0]

    def _store_frame(self, frame: Frame, interval_s: float | None) -> None:
        if self._file:
            data = message.encode(frame)
            self._free_bytes -= len(data)
            with suppress(OSError):
                offset = self._file.tell()
                if self._free_bytes >= 0 and self._file.write(data) == len(data):
                    return self._entries.append((offset, len(data), interval_s))
            self._file.close()
            self._file = None
