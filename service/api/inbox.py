"""The inbox: unknown and uncertain objects that the cameras have seen, to label or dismiss."""

from collections import Counter
from typing import Self

from fastapi import APIRouter
from pydantic import ConfigDict, Field

from ...models.storage.example_repository import normalise_label
from ..cameras.corrections import format_group_name
from ..cameras.inbox import MAX_ITEM_COUNT
from ..cameras.inbox_clustering import cluster_items
from ..cameras.inbox_store import InboxItem
from ..rendering.thumbnails import encode_thumbnail
from ..schemas import BaseSchema, Revision
from .classes import ChangeId
from .dependencies import ContextDep
from .responses import JpegResponse

router = APIRouter(prefix="/v1/inbox", tags=["Inbox"])

_SUGGESTION_COUNT = 3


class InboxView(BaseSchema):
    id: int
    camera: str
    track: int
    time_s: float


class InboxGroup(BaseSchema):
    """Similar views, which probably show one class."""

    views: list[InboxView]
    unknown: bool
    """False when most of them have a label, with low confidence."""
    suggestions: list[str]
    """The most probable taught classes, best first."""

    @classmethod
    def from_items(cls, items: list[InboxItem]) -> Self:
        probabilities: Counter[str] = Counter()
        for item in items:
            probabilities.update(item.probabilities)
        return cls(
            views=[InboxView.model_validate(item) for item in items],
            unknown=2 * sum(item.is_unknown for item in items) >= len(items),
            suggestions=[label for label, _ in probabilities.most_common(_SUGGESTION_COUNT)],
        )


class InboxOut(BaseSchema):
    groups: list[InboxGroup]
    """Newest first."""
    revision: Revision


class InboxViewsRequest(BaseSchema):
    model_config = ConfigDict(extra="forbid", strict=True)

    views: list[int] = Field(min_length=1, max_length=MAX_ITEM_COUNT)
    """Their ids."""


class TeachInboxRequest(InboxViewsRequest):
    label: str


class InboxTaught(BaseSchema):
    label: str
    example_ids: list[int]
    change_id: ChangeId
    revision: Revision


@router.get("")
async def list_inbox(context: ContextDep) -> InboxOut:
    """Recent unknown and uncertain objects, grouped by similarity.

    Those that the model has learned since they were seen are removed over the next few calls.
    """
    model, inbox = context.model, context.inbox

    def review_and_cluster() -> InboxOut:
        inbox.review_items(model)
        clusters = cluster_items(inbox.list_items(), model.channels)
        return InboxOut(groups=list(map(InboxGroup.from_items, clusters)), revision=model.revision)

    if inbox.list_items("taught"):
        await context.browse(inbox.restore_untaught_items, model)
    return await context.run(review_and_cluster)


@router.get("/{view_id}/thumbnail", response_class=JpegResponse)
async def get_inbox_thumbnail(view_id: int, context: ContextDep) -> JpegResponse:
    """The thumbnail of one view."""
    item = context.inbox.get_item(view_id)
    return JpegResponse(await context.run(lambda: encode_thumbnail(item.decode_frame())))


@router.post("/teach")
async def teach_from_inbox(request: TeachInboxRequest, context: ContextDep) -> InboxTaught:
    """Teach views under a label, all or none, and remove them from the inbox.

    Undoing the change returns them.
    """
    model, inbox, label = context.model, context.inbox, normalise_label(request.label)

    def teach_item(item: InboxItem) -> int:
        group = format_group_name(item.camera, item.track)
        return model.teach(label, item.decode_frame(), group=group, camera=item.camera).id

    def teach_items() -> InboxTaught:
        items = [inbox.get_item(view_id) for view_id in dict.fromkeys(request.views)]
        with model.record_change("teach") as change:
            ids = list(map(teach_item, items))
        inbox.mark_taught(items, label, ids)
        return InboxTaught(
            label=label, example_ids=ids, change_id=change.id, revision=model.revision
        )

    return await context.write(teach_items)


@router.post("/dismiss", status_code=204)
async def dismiss_from_inbox(request: InboxViewsRequest, context: ContextDep) -> None:
    """Remove views from the inbox without teaching them."""
    await context.run(context.inbox.dismiss_items, request.views)


@router.post("/restore", status_code=204)
async def restore_to_inbox(request: InboxViewsRequest, context: ContextDep) -> None:
    """Return views that were dismissed within the last hour."""
    await context.run(context.inbox.restore_items, request.views)
