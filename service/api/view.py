"""The console's routes: live previews, the preview of a posted frame, and volumes by rectangle."""

import asyncio
import time
from contextlib import nullcontext, suppress
from typing import Annotated, Any, get_args

import numpy as np
from fastapi import APIRouter, Query, Request, WebSocket, WebSocketDisconnect

from ...drivers import Frame, InputError
from ...drivers.errors import NotFoundError, UnavailableError
from ...models.scene.find import SceneSettings
from ...models.scene.geometry import Volume
from ..cameras.worker import CameraWorker
from ..rendering.preview_cache import EncodedPreview, PreviewCache
from ..rendering.preview_encoding import Layer, encode_jpeg, encode_preview_message
from ..rendering.preview_schemas import LivePreview, PreviewFrame, PreviewObject
from ..rendering.thumbnails import encode_thumbnail
from ..rendering.wireframes import compute_volume_in_box
from ..runtime.multipart import FRAME_BODY, read_frame
from .cameras import CameraDep
from .classes import Label
from .dependencies import ContextDep
from .responses import BinaryResponse, JpegResponse

router = APIRouter(tags=["Console"])

_PREVIEW_INTERVAL_S = 1 / 12
_OVERLOADED_PREVIEW_INTERVAL_S = 1 / 5
"""A camera that drops frames is short of CPU time, which the browser may share."""
_POLL_INTERVAL_S = 0.02
_RESULT_TIMEOUT_S = 0.5
"""A request is answered by then even without a new result, so that the console can tell a slow
camera from an unresponsive service."""

Pixel = Annotated[int, Query(ge=0, description="In depth pixels.")]


@router.websocket("/v1/cameras/{name}/view")
async def watch_camera(socket: WebSocket, camera: CameraDep, pose: bool = False) -> None:
    """Answer each layer name with one preview, so that an idle viewer costs nothing."""
    cache: PreviewCache = socket.app.state.preview_cache
    await socket.accept()
    preview, due_s, dropped_count = None, 0.0, 0
    with suppress(WebSocketDisconnect), camera.request_poses() if pose else nullcontext():
        while (event := await socket.receive())["type"] == "websocket.receive":
            layer: Any = event.get("text")
            if layer not in get_args(Layer):
                raise InputError(f"ask for one of {', '.join(get_args(Layer))}, as text")
            if camera.is_stopped:
                raise NotFoundError(f"camera {camera.name} was removed")
            await asyncio.sleep(due_s - time.monotonic())
            previous_count, dropped_count = dropped_count, camera.get_status().dropped
            is_overloaded = dropped_count > previous_count
            interval_s = _OVERLOADED_PREVIEW_INTERVAL_S if is_overloaded else _PREVIEW_INTERVAL_S
            due_s = time.monotonic() + interval_s
            await _wait_for_new_result(camera, preview)
            preview = await cache.get_preview(camera, layer, preview) if camera.latest else None
            await socket.send_bytes(
                preview.message
                if preview
                else encode_preview_message(LivePreview(status=camera.get_status()))
            )


async def _wait_for_new_result(camera: CameraWorker, previous: EncodedPreview | None) -> None:
    deadline_s = time.monotonic() + _RESULT_TIMEOUT_S
    while time.monotonic() < deadline_s:
        if (result := camera.latest) and not (previous and previous.time_s == result.time_s):
            return
        await asyncio.sleep(_POLL_INTERVAL_S)


@router.post("/v1/view", response_class=BinaryResponse, openapi_extra=FRAME_BODY)
async def view_frame(
    request: Request, context: ContextDep, layer: Layer = "image", pose: bool = False
) -> BinaryResponse:
    """Render a posted frame, with the objects of `/v1/detect?masks=true&explain=true`.

    The response is a 32-bit little-endian length, JSON of that length, then a JPEG.
    """
    model, settings, body = context.model, context.settings, await request.body()

    def encode_preview() -> bytes:
        frame = read_frame(body, request.headers.get("content-type", ""), settings.limits.pixels)
        recognitions = model.detect(
            frame, SceneSettings(settings.max_range_m), explain=True, pose=pose
        )
        objects = [PreviewObject.from_frame(frame, r, mask=True) for r in recognitions]
        empty_reason = None if objects else _explain_empty_result(frame, settings.max_range_m)
        header = PreviewFrame.from_frame(frame, objects, empty_reason)
        return encode_preview_message(header, encode_jpeg(frame, layer))

    return BinaryResponse(await context.run(encode_preview))


def _explain_empty_result(frame: Frame, max_range_m: float | None) -> str:
    """Name the likeliest reason why `frame` has no objects."""
    if not frame.depth_m.any():
        return "the depth image has no readings: every pixel is 0 or not a number"
    if frame.mask is not None and not frame.mask.any():
        return "the mask is empty: mark the object with values above 0"
    depths_m = frame.depth_m if frame.mask is None else frame.depth_m[frame.mask]
    depths_m = depths_m[depths_m > 0]
    if not depths_m.size:
        return "the depth image has no readings inside the mask"
    if max_range_m is not None and depths_m.min() > max_range_m:
        return (
            f"the nearest reading is at {depths_m.min():.2f} m, beyond the service's max_range_m "
            f"({max_range_m:g} m): check depth_scale"
        )
    near_m, far_m = np.percentile(depths_m, [1, 99])
    return (
        f"no region differs from the background. Depth runs from {near_m:.2f} to {far_m:.2f} m: "
        "if that is wrong, correct depth_scale"
    )


@router.get("/v1/cameras/{name}/volume")
async def measure_volume(
    camera: CameraDep,
    context: ContextDep,
    left: Pixel,
    top: Pixel,
    right: Pixel,
    bottom: Pixel,
    height_m: Annotated[float, Query(ge=0, le=10, description="Height above the support.")] = 0.1,
) -> Volume:
    """The box in space that contains what a rectangle of the image shows now, for the layout."""
    camera.check_is_up()
    if (result := camera.latest) is None:
        raise UnavailableError(f"camera {camera.name} has produced no frame yet")
    box = left, top, right, bottom
    return await context.run(compute_volume_in_box, result.scene.frame, box, height_m, camera.pose)


@router.get("/v1/classes/{label}/thumbnail", response_class=JpegResponse)
async def get_class_thumbnail(label: Label, context: ContextDep) -> JpegResponse:
    """The thumbnail of a class's first example."""
    model = context.model
    return JpegResponse(
        await context.browse(
            lambda: encode_thumbnail(model.get_example_frame(model.list_examples(label)[0].id))
        )
    )
