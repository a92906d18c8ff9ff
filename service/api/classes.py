"""Routes for teaching, and for listing and editing classes and examples."""

from collections.abc import Callable
from typing import Annotated
from urllib.parse import unquote

from fastapi import APIRouter, Path, Query, Request, Response
from pydantic import AfterValidator, ConfigDict, Field
from starlette.types import ASGIApp, Receive, Scope, Send

from ...drivers import ImageKind
from ...drivers.errors import NotFoundError
from ...models import Model
from ...models.attention import attend
from ...models.storage.example_repository import MAX_EXAMPLES, normalise_label
from ..context import AppContext
from ..rendering.thumbnails import encode_thumbnail
from ..runtime.multipart import FRAME_BODY, read_frame
from ..schemas import Assumed, BaseSchema, Revision
from .dependencies import ContextDep
from .responses import JpegResponse

router = APIRouter(tags=["Teach"])

_CLASS = "/v1/classes/{label}"
_EXAMPLES = _CLASS + "/examples"
_EXAMPLE = _EXAMPLES + "/{example_id}"


class KeepLabelsEscaped:
    """Middleware that matches class routes on the raw path, before %2F is decoded to a slash."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and scope["path"].startswith("/v1/classes/"):
            scope["path"] = scope["raw_path"].decode("latin-1")
        await self.app(scope, receive, send)


def _decode_label(label: str) -> str:
    try:
        return normalise_label(unquote(label, errors="strict"))
    except UnicodeDecodeError:
        raise ValueError("must be percent-encoded UTF-8") from None


Label = Annotated[
    str,
    Path(
        description="The class's name, percent-encoded; a slash is %2F.",
        examples=["mug"],
        # Clients resolve these as relative path segments.
        json_schema_extra={"minLength": 1, "not": {"enum": [".", ".."]}},
    ),
    AfterValidator(_decode_label),
]
ExampleId = Annotated[int, Path(ge=0, le=2**53)]
ChangeId = Annotated[
    int | None,
    Field(description="For `POST /v1/model/undo`; null if the request modified nothing."),
]


class ClassOut(BaseSchema):
    label: str
    examples: int
    groups: int
    accuracy: float | None
    """The fraction of its examples named right in cross-validation; null until that is known."""
    confused_with: list[str]
    needs_views: bool
    """Whether more, and more varied, views are advised."""


class ClassListOut(BaseSchema):
    classes: list[ClassOut]
    revision: Revision


class ExampleOut(BaseSchema):
    id: int
    label: str
    group: str | None
    camera: str | None
    time_s: float | None
    image_kind: ImageKind | None


class ExampleListOut(BaseSchema):
    examples: list[ExampleOut]
    revision: Revision


class ChangeOut(BaseSchema):
    revision: Revision
    change_id: ChangeId


class TeachOut(ChangeOut):
    id: int
    label: str
    added: bool
    """False when the model already had this content, in this class or another."""
    moved_from: str | None
    """The class that had this content until now. Undo the change to move it back."""
    updated: bool
    """Whether the stored example's group, image kind or lens was replaced."""
    box: tuple[int, int, int, int]
    """Where in the frame the taught object is."""
    assumed: Assumed


class LabelRequest(BaseSchema):
    model_config = ConfigDict(extra="forbid")

    label: str


class ExampleSelection(BaseSchema):
    model_config = ConfigDict(extra="forbid")

    ids: list[int] = Field(min_length=1, max_length=MAX_EXAMPLES)


class MoveExamplesRequest(ExampleSelection, LabelRequest):
    pass


async def apply_change(
    context: AppContext, kind: str, modify: Callable[[Model], object]
) -> ChangeOut:
    """Run `modify` on the writer thread as one change in the history."""
    model = context.model

    def run_change() -> ChangeOut:
        with model.record_change(kind) as change:
            modify(model)
        return ChangeOut(revision=model.revision, change_id=change.id)

    return await context.write(run_change)


@router.get("/v1/classes")
async def list_classes(context: ContextDep) -> ClassListOut:
    """List the classes, with how well each is known."""
    model = context.model
    return await context.run(
        lambda: ClassListOut.model_validate(
            {"revision": model.revision, "classes": model.classes()}
        )
    )


@router.get(_CLASS)
async def get_class(label: Label, context: ContextDep) -> ClassOut:
    """Describe one class."""
    for class_info in await context.run(context.model.classes):
        if class_info.label == label:
            return ClassOut.model_validate(class_info)
    raise NotFoundError(f"there is no class {label!r}")


@router.patch(_CLASS)
async def rename_class(label: Label, body: LabelRequest, context: ContextDep) -> ChangeOut:
    """Give a class another name."""
    return await apply_change(context, "rename", lambda model: model.rename(label, body.label))


@router.delete(_EXAMPLES, name="forget_examples")
@router.delete(_CLASS)
async def forget_class(label: Label, context: ContextDep) -> ChangeOut:
    """Forget a class with all of its examples, its mesh and its grasp. This can be undone."""
    return await apply_change(context, "forget_class", lambda model: model.forget_class(label))


@router.post(
    _EXAMPLES,
    status_code=201,
    responses={200: {"model": TeachOut, "description": "The model had this content already."}},
    openapi_extra=FRAME_BODY,
)
async def teach(
    label: Label,
    request: Request,
    response: Response,
    context: ContextDep,
    group: Annotated[
        str | None,
        Query(max_length=200, description="Views of one instance or recording share a group."),
    ] = None,
) -> TeachOut:
    """Teach one view: the object in the mask or box if one is given, else the most salient.

    When this answers, the example is stored and counts in answers.
    Teach the class `_none` objects that must come back as unknown.
    """
    model, settings, body = context.model, context.settings, await request.body()

    def teach_frame() -> TeachOut:
        frame = read_frame(body, request.headers.get("content-type", ""), settings.limits.pixels)
        region = attend(frame, settings.max_range_m)
        with model.record_change("teach") as change:
            result = model.teach(label, frame, region, group=group or None)
        return TeachOut(
            **result._asdict(),
            label=label,
            box=region.box,
            revision=model.revision,
            change_id=change.id,
            assumed=frame.assumed,
        )

    result = await context.write(teach_frame)
    response.status_code = 201 if result.added else 200
    return result


@router.get(_EXAMPLES)
async def list_examples(label: Label, context: ContextDep) -> ExampleListOut:
    """List a class's examples."""
    model = context.model
    return await context.browse(
        lambda: ExampleListOut.model_validate(
            {"revision": model.revision, "examples": model.list_examples(label)}
        )
    )


@router.post(_EXAMPLES + "/move")
async def move_examples(label: Label, body: MoveExamplesRequest, context: ContextDep) -> ChangeOut:
    """Move several examples to another class as one change: all of them, or none."""

    def move(model: Model) -> None:
        for example_id in _require_examples(model, label, body.ids):
            model.relabel(example_id, body.label)

    return await apply_change(context, "move", move)


@router.post(_EXAMPLES + "/forget")
async def forget_selected_examples(
    label: Label, body: ExampleSelection, context: ContextDep
) -> ChangeOut:
    """Forget several examples as one change: all of them, or none."""

    def forget(model: Model) -> None:
        for example_id in _require_examples(model, label, body.ids):
            model.forget(example_id)

    return await apply_change(context, "forget", forget)


@router.patch(_EXAMPLE)
async def move_example(
    label: Label, example_id: ExampleId, body: LabelRequest, context: ContextDep
) -> ChangeOut:
    """Move an example to another class, which may be new."""
    selection = MoveExamplesRequest(ids=[example_id], label=body.label)
    return await move_examples(label, selection, context)


@router.delete(_EXAMPLE)
async def forget_example(label: Label, example_id: ExampleId, context: ContextDep) -> ChangeOut:
    """Forget one example."""
    return await forget_selected_examples(label, ExampleSelection(ids=[example_id]), context)


@router.get(_EXAMPLE + "/thumbnail", response_class=JpegResponse)
async def get_thumbnail(label: Label, example_id: ExampleId, context: ContextDep) -> JpegResponse:
    """Return a JPEG of an example: its image or, where it has none, its depth."""
    model = context.model

    def render() -> bytes:
        _require_examples(model, label, [example_id])
        return encode_thumbnail(model.get_example_frame(example_id))

    return JpegResponse(await context.browse(render))


def _require_examples(model: Model, label: str, example_ids: list[int]) -> list[int]:
    """Return the distinct ids if the class has all, so that a stale list changes no other class."""
    distinct_ids = list(dict.fromkeys(example_ids))
    for example_id in distinct_ids:
        if not model.has_example(label, example_id):
            raise NotFoundError(f"class {label!r} has no example {example_id}")
    return distinct_ids
