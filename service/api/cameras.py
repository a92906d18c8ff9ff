"""Attached cameras: their status, playback and results."""

import asyncio
import time
from collections.abc import Coroutine
from contextlib import suppress
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, WebSocket, WebSocketDisconnect
from pydantic import ConfigDict

from ...drivers.errors import InputError, NotFoundError
from ..cameras.schemas import Cameras, CameraStatus, Playback, PlaybackSpeed, ResultOut, StatusOut
from ..cameras.subscription import ResultSubscription
from ..cameras.worker import CameraWorker
from ..schemas import BaseSchema
from .dependencies import ContextDep

router = APIRouter(prefix="/v1/cameras", tags=["Cameras"])

_STATUS_INTERVAL_S = 1.0
_REMOVAL_POLL_INTERVAL_S = 0.5


async def _get_camera(name: str, context: ContextDep) -> CameraWorker:
    return context.cameras[name]


CameraDep = Annotated[CameraWorker, Depends(_get_camera)]
Masks = Annotated[bool, Query(description="Add each object's mask.")]
Poses = Annotated[bool, Query(description="Add each object's 6-DoF `pose` and its `pick`.")]
EventNumber = Annotated[
    int | None, Query(ge=0, lt=2**63, description="The number of the last event received.")
]


class PlaybackUpdate(BaseSchema):
    """A field that is left out keeps its value."""

    model_config = ConfigDict(extra="forbid", strict=True)

    speed: PlaybackSpeed | None = None
    paused: bool | None = None


@router.get("")
async def list_cameras(context: ContextDep) -> Cameras:
    """Each camera's state, and the cause where it is down."""
    return Cameras(cameras=[camera.get_status() for camera in context.cameras])


@router.get("/{name}")
async def get_camera(camera: CameraDep) -> CameraStatus:
    """One camera's state."""
    return camera.get_status()


@router.patch("/{name}/playback")
async def set_playback(camera: CameraDep, update: PlaybackUpdate) -> Playback:
    """Change the speed of a recording, or pause it, until the service restarts."""
    if (playback := camera.frame_buffer.playback) is None:
        raise InputError(f"camera {camera.name} is live: only a recording can be slowed or paused")
    playback.set_playback(update.speed, update.paused)
    return Playback.model_validate(playback)


@router.get("/{name}/result")
async def get_result(
    camera: CameraDep,
    after: Annotated[
        float | None, Query(ge=0, le=1e11, description="Unix seconds; now if left out.")
    ] = None,
    timeout_s: Annotated[float, Query(ge=0, le=60)] = 5,
    masks: Masks = False,
    pose: Poses = False,
) -> ResultOut:
    """Wait for a result captured after a time, such as when a robot's arm left the view.

    It answers as soon as there is one; 503 when the camera is down or gives none in time.
    """
    after_s = time.time() if after is None else after
    with ResultSubscription(camera, pose) as subscription:
        result = await subscription.wait_for_result(after_s, timeout_s)
    camera.retain_result(result)
    events = {"events": result.events, "last_event": result.last_event}
    return result.to_schema(masks, pose).model_copy(update=events)


@router.websocket("/{name}/stream")
async def stream_results(
    socket: WebSocket,
    camera: CameraDep,
    after_event: EventNumber = None,
    masks: Masks = False,
    pose: Poses = False,
    max_fps: Annotated[float | None, Query(ge=0.1)] = None,
) -> None:
    last_event = camera.event_log.last if after_event is None else after_event
    with ResultSubscription(camera, pose) as subscription:
        await socket.accept()
        sender = _send_results(socket, subscription, last_event, masks, max_fps)
        await run_until_closed(socket, camera, sender)


async def _send_results(
    socket: WebSocket,
    subscription: ResultSubscription,
    last_event: int,
    masks: bool,
    max_fps: float | None,
) -> None:
    """Send the newest result, or else the camera's status, with the events since `last_event`."""
    camera = subscription.camera
    # A camera that is starting has one interval to produce its first result.
    sent_state, sent_s = ("starting", None), time.monotonic()
    while True:
        if result := await subscription.receive_result():
            camera.retain_result(result)
            message, sent_state = result.to_schema(masks, subscription.poses), ("streaming", None)
        else:
            status = camera.get_status()
            state = status.state, status.problem
            is_due = time.monotonic() > sent_s + _STATUS_INTERVAL_S
            if status.state == "streaming" or (state == sent_state and not is_due):
                continue
            message = StatusOut(camera=camera.name, state=status.state, problem=status.problem)
            sent_state = state
        sent_s = time.monotonic()
        events = camera.event_log.read_after(last_event)
        last_event = events.last_event
        await socket.send_text(message.model_copy(update=vars(events)).model_dump_json())
        if max_fps:
            await asyncio.sleep(sent_s + 1 / max_fps - time.monotonic())


async def run_until_closed(
    socket: WebSocket, camera: CameraWorker, sender: Coroutine[Any, Any, None]
) -> None:
    """Run `sender` until the client disconnects. Raise NotFoundError if `camera` is removed."""

    async def wait_for_disconnect() -> None:
        while (await socket.receive())["type"] != "websocket.disconnect":
            pass

    async def wait_for_removal() -> None:
        while not camera.is_stopped:
            await asyncio.sleep(_REMOVAL_POLL_INTERVAL_S)
        await asyncio.sleep(_REMOVAL_POLL_INTERVAL_S)  # For `sender` to send the final events.
        raise NotFoundError(f"camera {camera.name} was removed")

    tasks = list(map(asyncio.create_task, (sender, wait_for_disconnect(), wait_for_removal())))
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in done:
            with suppress(WebSocketDisconnect):
                task.result()
    finally:
        for task in tasks:
            task.cancel()
