"""The inbox: recent views of unknown and uncertain objects, until a user labels them."""

import itertools
import secrets
import threading
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ...drivers import message
from ...drivers.errors import InputError, NotFoundError
from ...models.region import Region
from ...models.results import NONE_OF_THESE, Prediction
from ...models.scene.tracking.keyframes import KeyframeSelector
from ...models.view import cut_out
from .inbox_store import InboxItem, InboxStore, ItemStatus
from .results import Result

if TYPE_CHECKING:
    from ...models import Model

MAX_ITEM_COUNT = 120
MAX_BYTES = 32 * 2**20
"""Both limits apply to the pending items, and separately to the others."""
_UNDO_TIMEOUT_S = 3600.0
_MAX_ITEMS_PER_TRACK = 6
_FIRST_SAMPLE_DELAY_S, _SAMPLE_INTERVAL_S = 0.3, 1.0
_MIN_CONFIDENCE = 0.6
_REVIEW_BUDGET_S = 0.06
"""Time for each call of `review_items`, so that polling the inbox does not starve the cameras."""


@dataclass(eq=False)
class _TrackSampler:
    due_s: float
    item_count: int = 0
    keyframes: KeyframeSelector = field(default_factory=KeyframeSelector)


class Inbox:
    """Bounded in items and bytes; the oldest are evicted first. Thread-safe."""

    def __init__(self, path: Path) -> None:
        self._store = InboxStore(path)
        self._items = {item.id: item for item in self._store.read_items()}
        self._samplers: dict[str, dict[int, _TrackSampler]] = {}
        # A random offset, so that a page that stayed open cannot refer to a reused id.
        self._ids = itertools.count(max(self._items, default=0) + 1 + secrets.randbelow(2**32))
        self._lock = threading.Lock()

    def close(self) -> None:
        with self._lock:
            self._store.close()

    def sample_result(self, result: Result) -> None:
        """Add a few distinct views of each uncertain object. Runs on the camera's thread."""
        samplers = self._samplers.setdefault(result.camera, {})
        uncertain_objects = [
            tracked
            for tracked in result.scene.objects
            if not tracked.is_occluded and _is_uncertain(tracked.recognition.prediction)
        ]
        # More tracks than the inbox can hold would only evict each other in every frame.
        for tracked in uncertain_objects[:MAX_ITEM_COUNT]:
            sampler = samplers.pop(tracked.track, None)
            sampler = sampler or _TrackSampler(result.time_s + _FIRST_SAMPLE_DELAY_S)
            samplers[tracked.track] = sampler
            if len(samplers) > 2 * MAX_ITEM_COUNT:
                del samplers[next(iter(samplers))]
            if sampler.item_count >= _MAX_ITEMS_PER_TRACK or result.time_s < sampler.due_s:
                continue
            sampler.due_s = result.time_s + _SAMPLE_INTERVAL_S
            if sampler.keyframes.accept_keyframe(tracked.appearance):
                sampler.item_count += 1
                crop = message.encode(cut_out(result.scene.frame, tracked.recognition.region))
                origin = result.camera, tracked.track, result.time_s
                summary = _summarise_prediction(tracked.recognition.prediction)
                self._set_status([InboxItem(next(self._ids), *origin, crop, *summary)], "pending")

    def list_items(self, status: ItemStatus = "pending") -> list[InboxItem]:
        with self._lock:
            return [item for item in self._items.values() if item.status == status]

    def get_item(self, item_id: int, status: ItemStatus | None = None) -> InboxItem:
        """Raise NotFoundError unless the item exists and, if `status` is given, has it."""
        item = self._items.get(item_id)
        if item is None or status not in (None, item.status):
            raise NotFoundError(f"view {item_id} is no longer in the inbox")
        return item

    def review_items(self, model: "Model") -> None:
        """Classify items again, within a time budget, and list only those still uncertain."""
        revision, deadline = model.revision, time.monotonic() + _REVIEW_BUDGET_S
        items = self.list_items() + self.list_items("recognised")
        outdated = [item for item in items if item.reviewed_revision != revision]
        for item in sorted(outdated, key=lambda item: item.reviewed_revision or 0):
            if time.monotonic() > deadline:
                return
            frame, item.reviewed_revision = item.decode_frame(), revision
            region = Region.from_mask(np.asarray(frame.mask))
            try:
                (prediction,) = model.classify_regions(frame, [region], explain=True)
            except InputError:
                continue
            item.signature, item.is_unknown, item.probabilities = _summarise_prediction(prediction)
            if _is_uncertain(prediction) and not _is_background(prediction):
                self._set_status([item], "pending", only_from="recognised")
            else:
                self._set_status([item], "recognised", only_from="pending")

    def restore_untaught_items(self, model: "Model") -> None:
        """List taught items again whose examples have been undone, moved or forgotten."""
        revision = model.revision
        for item in self.list_items("taught"):
            if item.reviewed_revision != revision and item.example:
                if _has_example(model, *item.example):
                    item.reviewed_revision = revision
                else:
                    item.reviewed_revision = None
                    self._set_status([item], "pending", only_from="taught")

    def mark_taught(self, items: Sequence[InboxItem], label: str, ids: Sequence[int]) -> None:
        """Record that `items` became the examples `ids` of the class `label`."""
        for item, example_id in zip(items, ids, strict=True):
            item.example = label, example_id
        self._set_status(items, "taught")

    def dismiss_items(self, item_ids: Iterable[int]) -> None:
        """Stop listing the items that exist, and sample their tracks no further."""
        items = list(filter(None, map(self._items.get, item_ids)))
        for item in items:
            if sampler := self._samplers.get(item.camera, {}).get(item.track):
                sampler.item_count = _MAX_ITEMS_PER_TRACK
        self._set_status(items, "dismissed", only_from="pending")

    def restore_items(self, item_ids: Iterable[int]) -> None:
        """List dismissed items again; none of them if one has been evicted."""
        items = [self.get_item(item_id) for item_id in item_ids]
        self._set_status(items, "pending", only_from="dismissed")

    def _set_status(
        self, items: Sequence[InboxItem], status: ItemStatus, only_from: ItemStatus | None = None
    ) -> None:
        """Set and store the status of those `items` whose status is `only_from`, if given."""
        with self._lock:
            items = [item for item in items if only_from in (None, item.status)]
            if not items:
                return
            for item in items:
                item.status, item.status_time_s = status, time.time()
                self._items[item.id] = item
            evicted_ids = self._list_excess_ids()
            for item_id in evicted_ids:
                del self._items[item_id]
            self._store.write_items(items, evicted_ids)

    def _list_excess_ids(self) -> list[int]:
        excess_ids = []
        expiry_s = time.time() - _UNDO_TIMEOUT_S
        newest_first = sorted(self._items.values(), key=lambda item: -item.status_time_s)
        for is_pending in (True, False):
            items = [item for item in newest_first if (item.status == "pending") == is_pending]
            total_sizes = itertools.accumulate(len(item.crop) for item in items)
            excess_ids += [
                item.id
                for index, (item, total_size) in enumerate(zip(items, total_sizes, strict=True))
                if index >= MAX_ITEM_COUNT
                or total_size > MAX_BYTES
                or (not is_pending and item.status_time_s < expiry_s)
            ]
        return excess_ids


def _summarise_prediction(prediction: Prediction) -> tuple[np.ndarray, bool, dict[str, float]]:
    probabilities = {candidate.label: candidate.probability for candidate in prediction.candidates}
    return prediction.signature, prediction.label is None, probabilities


def _has_example(model: "Model", label: str, example_id: int) -> bool:
    try:
        return model.has_example(label, example_id)
    except NotFoundError:
        return False


def _is_uncertain(prediction: Prediction) -> bool:
    return prediction.label is None or prediction.confidence < _MIN_CONFIDENCE


def _is_background(prediction: Prediction) -> bool:
    """Whether the view is unknown because it resembles the background class."""
    votes = prediction.why.votes if prediction.why and prediction.label is None else ()
    return sum(vote.weight for vote in votes if vote.label == NONE_OF_THESE) > 0.5
