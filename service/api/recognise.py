"""Routes that recognise the objects in a posted frame.

These routes take the bare request: FastAPI's own handling of parameters would be a third of the
event loop's work.
"""

from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.routing import APIRoute
from pydantic import Field

from ...drivers.validation import validate_fields
from ...models.scene.geometry import Pose
from ..context import AppContext
from ..runtime.inference import Task
from ..runtime.multipart import FRAME_BODY
from ..schemas import BaseSchema, Classification, Detection


class _BareRoute(APIRoute):
    """A documented route whose endpoint maps a `Request` to a `Response` by itself."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        return self.endpoint


router = APIRouter(tags=["Recognise"], route_class=_BareRoute)


class _QueryOptions(BaseSchema):
    masks: bool = False
    """Add each object's mask."""
    explain: bool = False
    """Add each channel's vote and the nearest taught examples."""
    pose: bool = False
    """Add each object's 6-DoF `pose` and its `pick`."""
    strictness: float | None = Field(default=None, gt=0, lt=1)
    """Higher refuses more untaught objects and names fewer taught ones. Default: the model's."""
    camera_pose: str = ""
    """The camera's pose at capture, as the JSON of `pose.json`; results are then in its frame."""


_DEFAULT_OPTIONS = _QueryOptions()
_OPENAPI = FRAME_BODY | {
    "parameters": [
        {"name": name, "in": "query", "description": schema.pop("description"), "schema": schema}
        for name, schema in _QueryOptions.model_json_schema()["properties"].items()
    ]
}


@router.post("/v1/classify", response_model=Classification, openapi_extra=_OPENAPI)
async def classify(request: Request) -> Response:
    """Name one object: that in the mask or box if one is given, else the most salient."""
    return await _respond("classify", request)


@router.post("/v1/detect", response_model=Detection, openapi_extra=_OPENAPI)
async def detect(request: Request) -> Response:
    """Find and name every object in a scene. An empty scene gives an empty list."""
    return await _respond("detect", request)


async def _respond(task: Task, request: Request) -> Response:
    context: AppContext = request.app.state.context
    options = _DEFAULT_OPTIONS
    if request.scope["query_string"]:
        options = validate_fields(_QueryOptions, dict(request.query_params), "the query")
    body, content_type = await request.body(), request.headers.get("content-type", "")
    camera_pose = (
        Pose.from_json(options.camera_pose, "camera_pose") if options.camera_pose else None
    )
    result = await context.recognise(
        task,
        body,
        content_type,
        options.masks,
        options.explain,
        pose=options.pose,
        camera_pose=camera_pose,
        strictness=options.strictness,
    )
    return Response(result.json, media_type="application/json")
