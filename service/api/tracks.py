"""One track of a camera: explain it, show it, and teach from it."""

from dataclasses import replace
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query
from pydantic import ConfigDict, Field

from ...drivers.errors import NotFoundError
from ...models.storage.example_repository import normalise_label
from ...models.view import cut_out
from ..cameras.schemas import TrackOut
from ..cameras.teaching import StopReason, TeachingSession
from ..rendering.thumbnails import encode_thumbnail
from ..schemas import BaseSchema, Problem, Revision
from .cameras import CameraDep, Masks
from .classes import ChangeId
from .dependencies import ContextDep
from .responses import JpegResponse

router = APIRouter(prefix="/v1/cameras/{name}/tracks/{track}", tags=["Cameras"])

_FRAME_DESCRIPTION = (
    "The `frame` of a result just received, or of an earlier request here; by default the newest."
)
FrameNumber = Annotated[int | None, Query(ge=0, description=_FRAME_DESCRIPTION)]


class TeachTrackRequest(BaseSchema):
    model_config = ConfigDict(extra="forbid", strict=True)

    label: str
    frame: int | None = Field(default=None, ge=0, description=_FRAME_DESCRIPTION)
    seconds: float = Field(default=4, ge=0, le=60)
    """How long to gather further views. 0 teaches the first alone, as when correcting a label."""
    max_views: int = Field(default=12, ge=1, le=100)


class MovedExampleOut(BaseSchema):
    id: int
    from_label: str


class TrackTaught(BaseSchema):
    label: str
    example_ids: list[int]
    """One for each distinct view, in the order of capture."""
    added_ids: list[int]
    """Those of `example_ids` that the model did not have before."""
    moved: list[MovedExampleOut]
    """Examples of this object that had another label, and now have this one."""
    rejected_count: int
    """Views of the track that were not taught, because they may show another object."""
    stop_reason: StopReason | None
    """Null while views are being gathered."""
    change_id: ChangeId
    revision: Revision

    @classmethod
    def from_session(cls, session: TeachingSession, revision: int) -> "TrackTaught":
        return cls.model_validate(vars(session) | {"revision": revision})


@router.get("")
async def explain_track(
    camera: CameraDep,
    track: int,
    context: ContextDep,
    frame: FrameNumber = None,
    masks: Masks = False,
) -> TrackOut:
    """Classify a track again in one frame, with the `why` of that answer.

    The stream's label is a vote over several frames, so for an uncertain object the two can
    differ. A `frame` that is given stays available for teaching.
    """
    selected_frame, tracked = camera.select_object(track, frame)
    (prediction,) = await context.run(
        context.model.classify_regions, selected_frame, [tracked.recognition.region], explain=True
    )
    tracked = replace(tracked, recognition=replace(tracked.recognition, prediction=prediction))
    return TrackOut.from_object(tracked, selected_frame.shape if masks else None)


@router.get("/thumbnail", response_class=JpegResponse)
async def get_track_thumbnail(
    camera: CameraDep, track: int, context: ContextDep, frame: FrameNumber = None
) -> JpegResponse:
    """The thumbnail of a track's object in one frame."""
    selected_frame, tracked = camera.select_object(track, frame)
    crop = cut_out(selected_frame, tracked.recognition.region)
    return JpegResponse(await context.run(encode_thumbnail, crop))


@router.post("/teach", responses={409: {"model": Problem, "description": "Already being taught."}})
async def teach_track(
    camera: CameraDep, track: int, request: TeachTrackRequest, context: ContextDep
) -> TrackTaught:
    """Label a track, and turn the object while further views of it are gathered.

    Each view counts as soon as it is taken. Near-duplicates, occluded views and views that may
    show another object are skipped. Examples of this object under another label are moved.
    """
    session = TeachingSession(camera, track, normalise_label(request.label), context.model)
    frame, selected = camera.select_object(track, request.frame)
    sessions, key = context.teaching_sessions, (camera.name, track)
    if key in sessions:
        raise HTTPException(409, f"track {track} is being taught as {sessions[key].label!r}")
    sessions[key] = session
    try:
        await session.run(frame, selected, request.seconds, request.max_views, context.write)
    finally:
        del sessions[key]
    return TrackTaught.from_session(session, context.model.revision)


@router.get("/teach")
async def get_teaching_progress(camera: CameraDep, track: int, context: ContextDep) -> TrackTaught:
    """The views gathered so far by the request that is teaching this track."""
    return TrackTaught.from_session(
        _get_session(context, camera.name, track), context.model.revision
    )


@router.delete("/teach", status_code=204)
async def stop_teaching(camera: CameraDep, track: int, context: ContextDep) -> None:
    """Stop gathering views of this track. Those that were taught stay."""
    _get_session(context, camera.name, track).cancel()


def _get_session(context: ContextDep, camera: str, track: int) -> TeachingSession:
    if (session := context.teaching_sessions.get((camera, track))) is None:
        raise NotFoundError(f"track {track} of camera {camera} is not being taught")
    return session
