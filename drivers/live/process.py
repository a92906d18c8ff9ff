"""Run a driver in a child process, which isolates the parent from an SDK that hangs or crashes.

`worker.py` is the child. Each packet on the pipe is a type byte, a uint32 length and a body:
a frame as `message.py` encodes it, or JSON.
"""

import json
import os
import signal
import struct
import subprocess
import sys
import threading
from collections.abc import Generator, Iterator
from contextlib import suppress
from pathlib import Path
from queue import Empty, Full, Queue
from typing import IO, Any, Self, cast

from .. import message
from ..errors import InputError, UnavailableError
from ..frame import Frame
from ..source_types import translate_read_errors

PACKET_HEADER = struct.Struct("<cI")
FRAME, JSON, ERROR, END = b"F", b"J", b"E", b"."
_EXITED = b""
STARTUP_TIMEOUT_S = 15.0
"""The time allowed for Python and an SDK to load and to open a camera or a file."""
_TERMINATE_GRACE_S = 0.5
_READER_GRACE_S = 0.1
_MAX_STDERR_LINE_BYTES = 300


class DriverProcess:
    """Runs the worker's `job` for the driver `module` and receives its output."""

    def __init__(self, job: str, kind: str, module: str, argument: str) -> None:
        self._name = f"the {kind} driver"
        # One slot, so that a slow reader applies backpressure and no backlog of frames builds up.
        self._packets: Queue[tuple[bytes, bytes]] = Queue(maxsize=1)
        self._closed = threading.Event()
        self._last_stderr_line = ""
        self._child: subprocess.Popen[bytes] | None = None
        command = [sys.executable, "-P", "-m", f"{__package__}.worker", job, kind, module, argument]
        self._thread = threading.Thread(target=self._run, args=(command,), name=kind, daemon=True)
        self._spawn_lock = threading.Lock()
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def receive(self, timeout_s: float) -> Frame | dict[str, Any] | None:
        """Return the next frame or JSON object; None once the job is done or the process closed.

        Raises TimeoutError after `timeout_s`, and InputError if the driver failed or exited.
        """
        if self._closed.is_set():
            return None
        try:
            packet_type, body = self._packets.get(timeout=max(timeout_s, 0))
        except Empty:
            try:  # This process may have been suspended, so let the reader thread run first.
                packet_type, body = self._packets.get(timeout=_READER_GRACE_S)
            except Empty:
                raise TimeoutError from None
        if packet_type == END or self._closed.is_set():
            return None
        if packet_type == FRAME:
            return message.decode(body)[0]
        if packet_type == _EXITED:
            raise UnavailableError(f"{self._name} {body.decode()}")
        fields = json.loads(body)
        if packet_type == ERROR:
            raise (UnavailableError if fields["unavailable"] else InputError)(fields["problem"])
        return fields

    def receive_all(self) -> Iterator[Frame | dict[str, Any]]:
        """Yield the whole output of a finite job."""
        try:
            while (received := self.receive(STARTUP_TIMEOUT_S)) is not None:
                yield received
        except TimeoutError:
            problem = f"{self._name} did not answer in {STARTUP_TIMEOUT_S:g} s"
            raise UnavailableError(problem) from None

    def close(self, grace_s: float = _TERMINATE_GRACE_S) -> None:
        """Terminate the process, and kill it after `grace_s`. Any thread may call this."""
        with self._spawn_lock:
            self._closed.set()
        with suppress(Full):
            self._packets.put_nowait((END, b""))
        if child := self._child:
            child.terminate()
            self._thread.join(grace_s)
            child.kill()
        # Bounded, because a process blocked in the kernel's USB stack survives SIGKILL.
        self._thread.join(_TERMINATE_GRACE_S)

    def _run(self, command: list[str]) -> None:
        # PR_SET_PDEATHSIG fires when the spawning thread exits, so this thread also reaps.
        environment = os.environ | {
            # BLAS threads would spin between frames, on the cores that recognition needs.
            "OPENBLAS_NUM_THREADS": "1",
            # A registered driver may be importable only through the parent's `sys.path`.
            "PYTHONPATH": os.pathsep.join(map(str, sys.path)),
        }
        pipe = subprocess.PIPE
        try:
            with self._spawn_lock:
                if self._closed.is_set():
                    return
                child = self._child = subprocess.Popen(
                    command, stdin=pipe, stdout=pipe, stderr=pipe, env=environment, pipesize=1 << 20
                )
        except OSError as error:
            self._enqueue_packet(_EXITED, f"could not be started: {error}".encode())
            return
        stderr_reader = threading.Thread(target=self._read_stderr, args=[child.stderr], daemon=True)
        stderr_reader.start()
        with child:
            for packet_type, body in _read_packets(cast(IO[bytes], child.stdout)):
                self._enqueue_packet(packet_type, body)
            status = child.wait()
            stderr_reader.join()
        reason = f"crashed ({signal.strsignal(-status)})" if status < 0 else f"exited with {status}"
        description = f"{reason}: {self._last_stderr_line}".removesuffix(": ")
        self._enqueue_packet(_EXITED, description.encode())

    def _enqueue_packet(self, packet_type: bytes, body: bytes) -> None:
        while not self._closed.is_set():
            with suppress(Full):
                return self._packets.put((packet_type, body), timeout=0.05)

    def _read_stderr(self, stderr: IO[bytes]) -> None:
        """Keep only the last line: SDKs log heavily, and that line often explains a crash."""
        while line := stderr.readline(_MAX_STDERR_LINE_BYTES):
            self._last_stderr_line = line.decode(errors="replace").strip() or self._last_stderr_line


def play_recording(module: str, path: Path) -> Generator[Frame, None, None]:
    """Yield every frame that the driver `module`'s `read_recording` gives for `path`."""
    kind = module.rpartition(".")[2]
    with translate_read_errors(path), DriverProcess("play", kind, module, str(path)) as process:
        yield from (frame for frame in process.receive_all() if isinstance(frame, Frame))


def _read_packets(pipe: IO[bytes]) -> Iterator[tuple[bytes, bytes]]:
    while len(header := pipe.read(PACKET_HEADER.size)) == PACKET_HEADER.size:
        packet_type, size = PACKET_HEADER.unpack(header)
        if len(body := pipe.read(size)) == size:
            yield packet_type, body
