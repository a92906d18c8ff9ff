"""Routes for the model as a whole: its summary, its history and its file."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Query, Request
from fastapi.responses import FileResponse
from pydantic import ConfigDict, Field

from ...drivers.errors import InputError, UnavailableError
from ...models.storage.history import MAX_CHANGES, Change, ConflictError
from ..context import AppContext
from ..history_schemas import HistoryOut, PurgeOut, ReversalOut
from ..schemas import BaseSchema, Problem, Revision
from .classes import ChangeOut, apply_change
from .dependencies import ContextDep
from .openapi import BINARY_BODY

router = APIRouter(tags=["Model"])

_ChangeIdQuery = Annotated[
    int | None, Query(ge=1, le=2**53, description="A change in the history; by default the latest.")
]
_CONFLICT: dict[int | str, dict[str, Any]] = {
    409: {"model": Problem, "description": "No change is left, or a later change conflicts."}
}
_MEDIA_TYPE = "application/vnd.sqlite3"


class ModelOut(BaseSchema):
    name: str
    """The file's name."""
    revision: Revision
    channels: list[str]
    fusion: str
    strictness: float
    classes: int
    examples: int


class StrictnessRequest(BaseSchema):
    model_config = ConfigDict(extra="forbid")

    strictness: float = Field(gt=0, lt=1, strict=True)
    """Higher answers unknown more often. A new model has 0.5."""


class ModelFileResponse(FileResponse):
    media_type = _MEDIA_TYPE


@router.get("/v1/model")
async def get_model(context: ContextDep) -> ModelOut:
    """Summarise the served model."""
    model = context.model
    classes = await context.run(model.classes)
    return ModelOut(
        name=context.settings.model.name,
        revision=model.revision,
        channels=list(model.channels),
        fusion=model.fusion,
        strictness=model.strictness,
        classes=len(classes),
        examples=sum(class_info.examples for class_info in classes),
    )


@router.put("/v1/model/strictness")
async def set_strictness(body: StrictnessRequest, context: ContextDep) -> ChangeOut:
    """Store the strictness that applies to cameras, and to requests that give none."""
    return await apply_change(
        context, "set_strictness", lambda model: model.set_strictness(body.strictness)
    )


@router.get("/v1/model/history")
async def get_history(
    context: ContextDep, limit: Annotated[int, Query(ge=1, le=MAX_CHANGES)] = MAX_CHANGES
) -> HistoryOut:
    """List the latest changes to examples and classes."""
    model = context.model
    changes = await context.browse(model.list_changes, limit)
    return HistoryOut.model_validate({"changes": changes, "revision": model.revision})


@router.delete("/v1/model/history")
async def purge_history(context: ContextDep) -> PurgeOut:
    """Erase the history, and with it every forgotten example. This cannot be undone."""
    return PurgeOut(purged=await context.write(context.model.purge_history))


@router.post("/v1/model/undo", responses=_CONFLICT)
async def undo_change(context: ContextDep, change_id: _ChangeIdQuery = None) -> ReversalOut:
    """Revert a change. Repeated calls go further back."""
    return await _reverse_change(context, context.model.undo, change_id)


@router.post("/v1/model/redo", responses=_CONFLICT)
async def redo_change(context: ContextDep, change_id: _ChangeIdQuery = None) -> ReversalOut:
    """Reapply a change that was undone."""
    return await _reverse_change(context, context.model.redo, change_id)


async def _reverse_change(
    context: AppContext, reverse: Callable[[int | None], Change], change_id: int | None
) -> ReversalOut:
    try:
        change = await context.write(reverse, change_id)
    except ConflictError as error:
        raise HTTPException(409, str(error)) from None
    return ReversalOut.model_validate({"change": change, "revision": context.model.revision})


async def _create_transfer_directory(context: ContextDep) -> AsyncGenerator[Path]:
    """Yield a directory that lasts until the response is sent. A quota bounds their disk use."""
    context.quotas.downloads.acquire()
    try:
        with TemporaryDirectory(prefix="rangesight-") as directory:
            yield Path(directory)
    finally:
        context.quotas.downloads.release()


@router.put("/v1/model/file", openapi_extra=BINARY_BODY)
async def upload_model(
    request: Request,
    context: ContextDep,
    directory: Annotated[Path, Depends(_create_transfer_directory)],
) -> ChangeOut:
    """Replace the served model's content and settings with those of the model file in the body.

    Answers switch to it in one step, once it is fitted. `POST /v1/model/undo` switches back.
    """
    model, path = context.model, directory / "upload"

    def replace_model() -> ChangeOut:
        try:
            change = model.replace_with(path)
        except InputError as error:
            raise type(error)(str(error).replace(str(path), "the uploaded file")) from None
        return ChangeOut(revision=model.revision, change_id=change and change.id)

    try:
        with path.open("wb") as file:
            async for chunk in request.stream():
                await asyncio.to_thread(file.write, chunk)
    except OSError as error:
        raise UnavailableError(f"cannot store the uploaded file: {error.strerror}") from None
    return await context.write(replace_model)


@router.get("/v1/model/file", response_class=ModelFileResponse)
async def download_model(
    context: ContextDep, directory: Annotated[Path, Depends(_create_transfer_directory)]
) -> ModelFileResponse:
    """Download a copy of the model without its history, even while it is being taught."""
    copy = directory / "model"
    await asyncio.to_thread(context.model.export, copy)
    return ModelFileResponse(copy, filename=context.settings.model.name, media_type=_MEDIA_TYPE)
