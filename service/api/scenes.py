"""A camera's working volume, zones, totals and empty scene."""

import re
import time
from typing import Annotated

from fastapi import APIRouter, Header, HTTPException, Response
from pydantic import ConfigDict

from ...drivers import Frame
from ...models.scene.empty import EmptyScene
from ..cameras.schemas import ZoneOut
from ..cameras.settings import Layout, ZoneName
from ..cameras.subscription import ResultSubscription
from ..cameras.tracking_state import StaleLayoutError
from ..cameras.worker import CameraWorker
from ..schemas import BaseSchema, Problem
from .cameras import CameraDep
from .dependencies import ContextDep

router = APIRouter(prefix="/v1/cameras/{name}", tags=["Cameras"])

_FRAME_TIMEOUT_S = 5
_EMPTY_SCENE_FRAME_COUNT, _EMPTY_SCENE_DURATION_S = 10, 1.0


class RenameZoneRequest(BaseSchema):
    model_config = ConfigDict(extra="forbid", strict=True)

    old: str
    new: ZoneName


@router.get("/layout")
async def get_layout(camera: CameraDep, response: Response) -> Layout:
    """The working volume and the zones, with an `ETag`."""
    return _add_etag(camera.tracking.layout, response)


@router.put("/layout", responses={412: {"model": Problem, "description": "`If-Match` is stale."}})
async def set_layout(
    camera: CameraDep,
    layout: Layout,
    context: ContextDep,
    response: Response,
    if_match: Annotated[
        str, Header(description="The `ETag` of the layout that was edited; 412 if it is stale.")
    ] = "*",
) -> Layout:
    """Replace the working volume and the zones. Totals are kept by zone name, even if removed."""
    # A compressing proxy prefixes W/ to entity tags.
    expected_etags = None if if_match == "*" else re.findall(r'"[^"]*"', if_match)
    try:
        await context.write(camera.tracking.set_layout, layout, expected_etags)
    except StaleLayoutError as error:
        raise HTTPException(412, str(error)) from None
    return _add_etag(layout, response)


@router.post("/zones/rename")
async def rename_zone(
    camera: CameraDep, request: RenameZoneRequest, context: ContextDep, response: Response
) -> Layout:
    """Rename a zone, and keep its totals."""
    return _add_etag(
        await context.write(camera.tracking.rename_zone, request.old, request.new), response
    )


@router.get("/totals")
async def get_totals(camera: CameraDep) -> dict[str, ZoneOut]:
    """Each zone's count."""
    return {name: ZoneOut.model_validate(count) for name, count in camera.tracking.counts.items()}


@router.delete("/totals", status_code=204)
async def reset_totals(camera: CameraDep, context: ContextDep) -> None:
    """Count every zone from zero."""
    await context.write(camera.tracking.reset_totals)


@router.post("/empty-scene", status_code=204)
async def take_empty_scene(camera: CameraDep, context: ContextDep) -> None:
    """Store the current view as background: only objects in front of it are found."""
    frames = await _capture_frames(camera)
    await context.write(camera.tracking.set_empty_scene, await context.run(EmptyScene.of, frames))


@router.delete("/empty-scene", status_code=204)
async def clear_empty_scene(camera: CameraDep, context: ContextDep) -> None:
    """Delete the stored background."""
    await context.write(camera.tracking.set_empty_scene, None)


def _add_etag(layout: Layout, response: Response) -> Layout:
    response.headers["ETag"] = layout.compute_etag()
    return layout


async def _capture_frames(camera: CameraWorker) -> list[Frame]:
    """Return a short sequence of frames, all captured after this call."""
    with ResultSubscription(camera) as subscription:
        frames = [(await subscription.wait_for_result(time.time(), _FRAME_TIMEOUT_S)).scene.frame]
        deadline = time.monotonic() + _EMPTY_SCENE_DURATION_S
        while len(frames) < _EMPTY_SCENE_FRAME_COUNT and time.monotonic() < deadline:
            if result := await subscription.receive_result(deadline - time.monotonic()):
                frames.append(result.scene.frame)
    return frames
