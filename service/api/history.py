"""The cameras' events, live and stored, and counts of objects over time."""

import asyncio
import time
import unicodedata
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, WebSocket
from pydantic import AfterValidator

from ...drivers.errors import InputError
from ...models.scene.tracking.events import EventKind
from ..cameras.event_log import PAGE_SIZE
from ..cameras.history import EventFilter, align_interval_start, count_objects, read_event_pages
from ..cameras.schemas import Events
from ..cameras.subscription import ResultSubscription
from ..cameras.worker import CameraWorker
from ..schemas import BaseSchema
from .cameras import CameraDep, EventNumber, run_until_closed
from .csv_response import CsvResponse, escape_text_cell, format_time_cell
from .dependencies import ContextDep

router = APIRouter(prefix="/v1", tags=["History"])

_DEFAULT_SPAN_S = 86_400
_MAX_INTERVAL_COUNT = 2000
_NO_SUCH_CAMERA: dict[int | str, Any] = {
    404: {"description": "No such camera.", "content": {"application/json": {}}}
}
_EVENT_COLUMNS = (
    *("number", "time", "time_s", "camera", "kind", "track", "label", "zone"),
    *("x_m", "y_m", "z_m", "length_m", "width_m", "thickness_m"),
    *("box_length_m", "box_width_m", "box_height_m"),
)

Since = Annotated[float | None, Query(ge=0, le=1e11, description="Unix seconds, inclusive.")]
Until = Annotated[float | None, Query(ge=0, le=1e11, description="Unix seconds, exclusive.")]
Label = Annotated[str, AfterValidator(lambda text: unicodedata.normalize("NFC", text))]
UtcOffset = Annotated[
    int, Query(gt=-86_400, lt=86_400, description="The time zone, in seconds east of UTC.")
]


class CountOut(BaseSchema):
    start_s: float
    """The start of the interval, in Unix seconds."""
    camera: str
    zone: str | None
    """Null for the camera's whole view."""
    label: str | None
    """The objects' final label; null for those that were never identified."""
    count: int


class CountsOut(BaseSchema):
    since_s: float
    until_s: float
    interval_s: float
    counts: list[CountOut]
    """Oldest first, without zeros. An object counts once, when it first appears or enters."""


async def _parse_event_filter(
    since_s: Since = None,
    until_s: Until = None,
    label: Label | None = None,
    zone: str | None = None,
    kind: EventKind | None = None,
) -> EventFilter:
    _check_time_range(since_s, until_s)
    return EventFilter(since_s, until_s, label, zone, kind)


async def _query_counts(
    context: ContextDep,
    since_s: Since = None,
    until_s: Until = None,
    interval_s: Annotated[float, Query(ge=1, le=1e9)] = 3600,
    camera: str | None = None,
    label: Label | None = None,
    zone: str | None = None,
    utc_offset_s: UtcOffset = 0,
) -> CountsOut:
    _check_time_range(since_s, until_s)
    end_s = max(time.time(), since_s or 0) if until_s is None else until_s
    if since_s is None:
        since_s = align_interval_start(max(end_s - _DEFAULT_SPAN_S, 0), interval_s, utc_offset_s)
    if (interval_count := (end_s - since_s) / interval_s) > _MAX_INTERVAL_COUNT:
        raise InputError(
            f"interval_s {interval_s:g} gives {interval_count:,.0f} intervals; "
            f"expected at most {_MAX_INTERVAL_COUNT:,}"
        )
    origin_s = align_interval_start(since_s, interval_s, utc_offset_s)
    selection = EventFilter(since_s, end_s, label, zone)
    workers = list(context.cameras) if camera is None else [context.cameras[camera]]

    def read_counts() -> list[CountOut]:
        counts = [
            CountOut(start_s=start_s, camera=worker.name, zone=zone, label=label, count=count)
            for worker in workers
            for start_s, zone, label, count in count_objects(
                worker.store, selection, origin_s, interval_s
            )
        ]
        return sorted(counts, key=lambda count: count.start_s)

    counts = await context.query(read_counts)
    return CountsOut(since_s=since_s, until_s=end_s, interval_s=interval_s, counts=counts)


EventFilterDep = Annotated[EventFilter, Depends(_parse_event_filter)]
CountsDep = Annotated[CountsOut, Depends(_query_counts)]


@router.get("/cameras/{name}/events")
async def get_events(
    camera: CameraDep,
    context: ContextDep,
    selection: EventFilterDep,
    after: EventNumber = None,
    wait_s: Annotated[float, Query(ge=0, le=60, description="Wait this long for one.")] = 0,
) -> Events:
    """Up to 1,000 events, oldest first. For the next page, pass `last_event` as `after`."""
    deadline, cursor = time.monotonic() + wait_s, after or 0
    with ResultSubscription(camera) as subscription:
        while True:
            while camera.event_log.last == cursor and time.monotonic() < deadline:
                await subscription.receive_result()
            if selection == EventFilter():
                return camera.event_log.read_after(cursor)
            page = await context.query(_read_filtered_page, camera, selection, cursor)
            if page.events or time.monotonic() >= deadline:
                return page
            cursor = page.last_event


@router.get("/cameras/{name}/events.csv", response_class=CsvResponse)
async def download_events(
    camera: CameraDep, selection: EventFilterDep, utc_offset_s: UtcOffset = 0
) -> CsvResponse:
    """All the selected events, as CSV."""
    no_vector = (None, None, None)
    rows = (
        (
            event.number,
            format_time_cell(event.time_s or 0, utc_offset_s),
            event.time_s,
            escape_text_cell(event.camera),
            event.kind,
            event.track,
            escape_text_cell(event.label),
            escape_text_cell(event.zone),
            *(event.position_m or no_vector),
            *(event.size_m or no_vector),
            *(event.box_size_m or no_vector),
        )
        for page in read_event_pages(camera.store, selection, 0, camera.event_log.last)
        for event in page
    )
    return CsvResponse("events.csv", _EVENT_COLUMNS, rows)


@router.websocket("/cameras/{name}/events")
async def stream_events(socket: WebSocket, camera: CameraDep, after: EventNumber = None) -> None:
    last_event = camera.event_log.last if after is None else after
    with ResultSubscription(camera) as subscription:
        await socket.accept()
        await run_until_closed(socket, camera, _send_events(socket, subscription, last_event))


@router.get("/history/counts", responses=_NO_SUCH_CAMERA)
async def get_counts(counts: CountsDep) -> CountsOut:
    """Objects counted in each interval, by camera, zone and label; by default, the last day."""
    return counts


@router.get("/history/counts.csv", response_class=CsvResponse, responses=_NO_SUCH_CAMERA)
async def download_counts(counts: CountsDep, utc_offset_s: UtcOffset = 0) -> CsvResponse:
    """The same counts, as CSV."""
    rows = (
        (
            format_time_cell(row.start_s, utc_offset_s),
            row.start_s,
            *map(escape_text_cell, (row.camera, row.zone, row.label)),
            row.count,
        )
        for row in counts.counts
    )
    return CsvResponse("counts.csv", ("start", "start_s", "camera", "zone", "label", "count"), rows)


def _check_time_range(since_s: float | None, until_s: float | None) -> None:
    if since_s is not None and until_s is not None and since_s > until_s:
        raise InputError(f"since_s is {since_s}; expected at most until_s, {until_s}")


def _read_filtered_page(camera: CameraWorker, selection: EventFilter, after: int) -> Events:
    last = camera.event_log.last
    # A number above `last` was issued before the state file was deleted.
    pages = read_event_pages(camera.store, selection, after if after <= last else 0, last)
    events = next(pages, [])
    last_event = events[-1].number if len(events) == PAGE_SIZE else last
    return Events(events=events, gap=after > last, last_event=last_event)


async def _send_events(
    socket: WebSocket, subscription: ResultSubscription, last_event: int
) -> None:
    event_log = subscription.camera.event_log
    while True:
        while event_log.last == last_event:
            await subscription.receive_result()
        events = event_log.read_after(last_event)
        last_event = events.last_event
        await socket.send_text(events.model_dump_json())
        await asyncio.sleep(0)  # A long backlog must not block the event loop.
