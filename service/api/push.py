"""Frames from a camera on another machine, for a camera served as `--camera NAME=push`."""

import asyncio
import json
import time
from contextlib import suppress
from dataclasses import replace

from fastapi import APIRouter, Depends, WebSocket, WebSocketDisconnect, status

from ...drivers import InputError, message
from ...drivers.live.watchdog import FRAME_TIMEOUT_S
from ...drivers.validation import parse_json_object
from ..cameras.frame_buffer import LatestFrameBuffer
from ..context import AppContext
from .dependencies import ContextDep
from .middleware.auth import require_write_access

router = APIRouter()

_MAX_PROBLEM_LENGTH = 500
_MAX_SINCE_REPLY_S = 86_400


@router.websocket("/v1/cameras/{name}/frames", dependencies=[Depends(require_write_access)])
async def receive_frames(socket: WebSocket, name: str, context: ContextDep) -> None:
    buffer = context.cameras[name].frame_buffer
    if not buffer.is_pushed:
        raise InputError(f"camera {name!r} has a source of its own; serve it as {name}=push")
    connection = _PushConnection(buffer, context)
    await socket.accept()
    try:
        with suppress(WebSocketDisconnect):
            while (event := await socket.receive())["type"] == "websocket.receive":
                if buffer.is_stopped:
                    reason = "the camera was reconfigured"
                    return await socket.close(status.WS_1012_SERVICE_RESTART, reason)
                # One sender at a time, but one whose connection died unnoticed is replaced.
                if buffer.sender is None or buffer.get_status().state != "streaming":
                    buffer.sender = connection
                if buffer.sender is not connection:
                    reason = "another sender is pushing to this camera"
                    return await socket.close(status.WS_1013_TRY_AGAIN_LATER, reason)
                reply = await connection.handle_message(event.get("bytes"), event.get("text"))
                await socket.send_text(reply)
    finally:
        if buffer.sender is connection:
            buffer.sender = None
            buffer.fail("the sender disconnected")


class _PushConnection:
    """One sender's connection. Its times are on the monotonic clock."""

    def __init__(self, buffer: LatestFrameBuffer, context: AppContext) -> None:
        self._buffer = buffer
        self._byte_quota = context.quotas.buffered
        self._max_pixels = context.settings.limits.pixels
        self._replied_s = time.monotonic()
        self._captured_s = -float("inf")

    async def handle_message(self, data: bytes | None, text: str | None) -> str:
        """Take a frame (`data`) or a problem report (`text`); return the JSON reply."""
        try:
            if data is None:
                self._buffer.fail(_parse_problem(text or ""))
            else:
                self._byte_quota.acquire(len(data))
                try:
                    # Not on the recognition executor: under load, frames are dropped, not refused.
                    await asyncio.to_thread(self._put_frame, data, time.monotonic())
                finally:
                    self._byte_quota.release(len(data))
            reply = {"ok": True}
        except InputError as error:
            reply = {"error": str(error)}
        self._replied_s = time.monotonic()
        return json.dumps(reply)

    def _put_frame(self, data: bytes, arrived_s: float) -> None:
        """Timestamp the frame relative to the last reply, which needs no shared clock.

        The timestamp is a lower bound, so a frame that the network delayed is never taken as new.
        """
        frame, header = message.decode(data, max_pixels=self._max_pixels)
        captured_s = arrived_s
        if (since_s := header.get("since_reply_s")) is not None:
            if not (isinstance(since_s, int | float) and abs(since_s) < _MAX_SINCE_REPLY_S):
                raise InputError("since_reply_s must be the seconds from the last reply to capture")
            captured_s = min(self._replied_s + since_s, arrived_s)
        if arrived_s - captured_s > FRAME_TIMEOUT_S:
            raise InputError(f"the frame is over {FRAME_TIMEOUT_S:g} s old: too old to be live")
        self._captured_s = max(captured_s, self._captured_s + 1e-3)  # Monotonic despite jitter.
        age_s = time.monotonic() - self._captured_s
        self._buffer.put(replace(frame, time_s=time.time() - age_s))


def _parse_problem(text: str) -> str:
    with suppress(InputError):
        problem = parse_json_object(text.encode(), "text").get("problem")
        if isinstance(problem, str):
            printable = "".join(filter(str.isprintable, problem[:_MAX_PROBLEM_LENGTH]))
            return f"the sender reports: {printable}"
    raise InputError('send a frame as a binary message, or {"problem": "why not"} as text')
