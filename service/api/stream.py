"""Frames in and answers out over one WebSocket, with exactly one reply to each message."""

import asyncio
import json
import logging
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import APIRouter, Query, WebSocket, WebSocketDisconnect

from ...drivers import InputError, message
from ..context import AppContext
from ..runtime.inference import Task
from ..runtime.multipart import MESSAGE
from .dependencies import ContextDep
from .error_handlers import get_status_and_detail

log = logging.getLogger(__name__)
router = APIRouter()


@router.websocket("/v1/stream")
async def stream_frames(
    socket: WebSocket,
    context: ContextDep,
    task: Task = "classify",
    masks: bool = False,
    explain: bool = False,
    pose: bool = False,
    strictness: Annotated[float | None, Query(gt=0, lt=1)] = None,
) -> None:
    await socket.accept()
    options = {"masks": masks, "explain": explain, "pose": pose, "strictness": strictness}
    await _FrameStream(socket, context, task, options).run()


@dataclass(frozen=True)
class _Request:
    id: str
    """The client's id for the frame, as JSON."""
    data: bytes


class _FrameStream:
    """One frame is being recognised and one waits; a newer one replaces the waiting one.

    A client that stops reading blocks both tasks in `send`, which stops reading from it in
    turn, so it holds two frames and no worker.
    """

    def __init__(
        self, socket: WebSocket, context: AppContext, task: Task, options: dict[str, Any]
    ) -> None:
        self.socket = socket
        self.context = context
        self.task: Task = task
        self.options = options
        self.pending: asyncio.Queue[_Request] = asyncio.Queue()
        self.buffered_bytes = 0

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._process_requests())
                await self._read_requests()
        except* WebSocketDisconnect:
            pass
        finally:
            self.context.quotas.buffered.release(self.buffered_bytes)

    async def _read_requests(self) -> None:
        while (event := await self.socket.receive())["type"] == "websocket.receive":
            data, request_id = event.get("bytes"), "null"
            try:
                if data is None:
                    raise InputError("send each frame as one binary message, not as text")
                request_id = _read_request_id(data)
                self.context.quotas.buffered.acquire(len(data))
            except InputError as error:
                await self._send_reply(request_id, _format_error(*get_status_and_detail(error)))
                continue
            self.buffered_bytes += len(data)
            superseded = None if self.pending.empty() else self.pending.get_nowait()
            self.pending.put_nowait(_Request(request_id, data))
            if superseded:
                self.context.metrics.stream_dropped.inc()
                await self._complete_request(superseded, '"dropped":true')
            # Buffered messages are read without yielding, so let `_process_requests` run.
            await asyncio.sleep(0)
        raise WebSocketDisconnect

    async def _process_requests(self) -> None:
        while True:
            request = await self.pending.get()
            try:
                result = await self.context.recognise(
                    self.task, request.data, MESSAGE, **self.options
                )
                outcome = f'"result":{result.json}'
            except InputError as error:
                outcome = _format_error(*get_status_and_detail(error))
            except Exception:
                log.exception("recognising a streamed frame failed")
                outcome = _format_error(500, "internal error: see the service's log")
            await self._complete_request(request, outcome)

    async def _complete_request(self, request: _Request, outcome: str) -> None:
        await self._send_reply(request.id, outcome)
        self.buffered_bytes -= len(request.data)
        self.context.quotas.buffered.release(len(request.data))

    async def _send_reply(self, request_id: str, outcome: str) -> None:
        await self.socket.send_text(f'{{"id":{request_id},{outcome}}}')


def _read_request_id(data: bytes) -> str:
    try:
        return json.dumps(message.read_header(data).get("id"), allow_nan=False)
    except InputError:
        raise
    except (ValueError, RecursionError):
        raise InputError("the header's id must be a string or a finite number") from None


def _format_error(status: int, detail: str) -> str:
    return f'"error":{json.dumps(detail)},"status":{status}'
