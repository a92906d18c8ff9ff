"""The child process of a driver: `python -m rangesight.drivers.live.worker JOB KIND MODULE ARG`.

`process.py` starts it and reads its packets.
"""

import json
import os
import signal
import sys
import time
from collections.abc import Generator
from contextlib import ExitStack, closing
from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from typing import Any, BinaryIO

import cv2

from .. import message
from ..child_process import exit_with_parent
from ..errors import InputError, UnavailableError
from ..frame import Frame
from .process import END, ERROR, FRAME, JSON, PACKET_HEADER

# Retrying here costs far less than a new process. The count is bounded because an SDK that failed
# to open may have leaked resources, or be in a state from which it cannot succeed.
_MAX_OPEN_ATTEMPTS = 20
_RETRY_INTERVAL_S = 0.4

JobOutput = Generator[Frame | dict[str, Any], None, None]


def stream_frames(driver: Any, kind: str, address: str) -> JobOutput:
    settings = driver.Settings.parse(kind, address)
    for attempt in range(1, _MAX_OPEN_ATTEMPTS + 1):
        with ExitStack() as cleanup:
            try:
                frames = driver.connect(settings, cleanup)
            except UnavailableError as error:
                problem = "; ".join(str(error).splitlines())
            else:
                yield {"opened": True}
                yield from frames
                raise UnavailableError("the camera stopped sending frames")
        yield {"absent": problem, "is_last_attempt": attempt == _MAX_OPEN_ATTEMPTS}
        time.sleep(_RETRY_INTERVAL_S)


def list_cameras(driver: Any, kind: str, address: str) -> JobOutput:
    yield from map(asdict, driver.attached(driver.Settings.parse(kind, address)))


def play_recording(driver: Any, _kind: str, path: str) -> JobOutput:
    with ExitStack() as cleanup:
        yield from driver.read_recording(Path(path), cleanup)


_JOBS = {"stream": stream_frames, "find": list_cameras, "play": play_recording}


def main(job: str, kind: str, module: str, argument: str) -> None:
    # SDKs write to standard output, so the packets move to a private descriptor.
    pipe = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    exit_with_parent()  # An orphaned process would keep the camera open.
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # Unwinding releases the camera.
    cv2.setNumThreads(1)
    try:
        with closing(_JOBS[job](import_module(module), kind, argument)) as outputs:
            for output in outputs:
                if isinstance(output, Frame):
                    _send_packet(pipe, FRAME, message.encode(output))
                else:
                    _send_packet(pipe, JSON, json.dumps(output).encode())
    except Exception as error:
        is_input_error = isinstance(error, InputError)
        problem = str(error) if is_input_error else f"the {kind} driver failed: {error}"
        unavailable = isinstance(error, UnavailableError) or (job != "play" and not is_input_error)
        fields = {"problem": " ".join(problem.split()), "unavailable": unavailable}
        _send_packet(pipe, ERROR, json.dumps(fields).encode())
    else:
        _send_packet(pipe, END, b"")


def _send_packet(pipe: BinaryIO, packet_type: bytes, body: bytes) -> None:
    pipe.write(PACKET_HEADER.pack(packet_type, len(body)))
    pipe.write(body)
    pipe.flush()


if __name__ == "__main__":
    main(*sys.argv[1:])
