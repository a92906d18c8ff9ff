"""Teach one tracked object from a live camera: its selected view, then further keyframes."""

import math
import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from ...drivers import Frame
from ...models.results import Prediction
from ...models.scene.follow import TrackedObject
from ...models.scene.tracking.identity import MIN_SAME_OBJECT_SIMILARITY
from ...models.scene.tracking.keyframes import KeyframeSelector
from ...models.view import cut_out
from .corrections import format_group_name, list_duplicate_examples, list_track_examples
from .subscription import POLL_INTERVAL_S, ResultSubscription
from .worker import CameraWorker

if TYPE_CHECKING:
    from ...models import Model

_VERIFICATION_TIMEOUT_S = 2.0
"""A track that resembles no taught view for this long has moved to another object."""
_MAX_ADDED_OCCLUSION = 0.15
"""A view with this much more of its outline hidden than the selected one shows only a part."""

StopReason = Literal["timeout", "max_views", "track_lost", "camera_down", "cancelled"]
Executor = Callable[..., Awaitable[object]]
"""Runs a blocking function with arguments off the event loop."""


class MovedExample(NamedTuple):
    id: int
    from_label: str


class TeachingSession:
    """One request to teach a track. Its attributes report the progress while `run` lasts.

    A further view is taught only if its tracklet is that of the selected view, or has been
    verified against the taught views. All writes are one change in the model's history.
    """

    def __init__(self, camera: CameraWorker, track: int, label: str, model: "Model") -> None:
        self.label = label
        self.example_ids: list[int] = []
        self.added_ids: list[int] = []
        self.moved: list[MovedExample] = []
        self.rejected_count = 0
        self.stop_reason: StopReason | None = None
        self.change_id: int | None = None
        self._camera, self._track, self._model = camera, track, model
        self._group = format_group_name(camera.name, track)
        self._keyframes = KeyframeSelector()
        self._rejections = KeyframeSelector()
        self._verified_tracklets: set[int] = set()
        self._signatures: list[np.ndarray] = []
        self._is_cancelled = False

    def cancel(self) -> None:
        self._is_cancelled = True

    async def run(
        self,
        frame: Frame,
        selected: TrackedObject,
        duration_s: float,
        max_view_count: int,
        execute: Executor,
    ) -> None:
        """Teach `selected` in `frame`, then distinct views of it spread over `duration_s`."""
        with ResultSubscription(self._camera) as subscription:
            self._verified_tracklets.add(selected.tracklet)
            await execute(self._teach_view, frame, selected)
            start_s = time.monotonic()
            unverified_since_s = math.inf
            while True:
                remaining_s = start_s + duration_s - time.monotonic()
                if reason := self._find_stop_reason(
                    remaining_s, max_view_count, unverified_since_s
                ):
                    self.stop_reason = reason
                    return
                result = await subscription.receive_result(min(remaining_s, POLL_INTERVAL_S))
                tracked = result and result.get_object(self._track)
                if result is None or tracked is None or _is_more_occluded(tracked, selected):
                    continue
                due_s = start_s + duration_s * len(self.example_ids) / max_view_count
                if tracked.tracklet not in self._verified_tracklets and (
                    self._rejections.is_distinct(tracked.appearance)
                ):
                    await execute(self._verify_tracklet, result.scene.frame, tracked)
                if tracked.tracklet not in self._verified_tracklets:
                    unverified_since_s = min(unverified_since_s, time.monotonic())
                    continue
                unverified_since_s = math.inf
                if time.monotonic() >= due_s and self._keyframes.is_distinct(tracked.appearance):
                    await execute(self._teach_view, result.scene.frame, tracked)

    def _find_stop_reason(
        self, remaining_s: float, max_view_count: int, unverified_since_s: float
    ) -> StopReason | None:
        if len(self.example_ids) >= max_view_count:
            return "max_views"
        if self._is_cancelled:
            return "cancelled"
        if self._camera.latest is None:
            return "camera_down"
        is_other_object = time.monotonic() > unverified_since_s + _VERIFICATION_TIMEOUT_S
        if is_other_object or not self._camera.tracking.has_track(self._track):
            return "track_lost"
        return "timeout" if remaining_s <= 0 else None

    def _verify_tracklet(self, frame: Frame, tracked: TrackedObject) -> None:
        """Accept the view's tracklet if the view resembles one that has been taught."""
        (prediction,) = self._model.classify_regions(frame, [tracked.recognition.region])
        if max(map(prediction.signature.dot, self._signatures)) >= MIN_SAME_OBJECT_SIMILARITY:
            self._verified_tracklets.add(tracked.tracklet)
        else:
            self.rejected_count += self._rejections.accept_keyframe(tracked.appearance)

    def _teach_view(self, frame: Frame, tracked: TrackedObject) -> None:
        """Store a view together with the corrections that it implies."""
        model, region = self._model, tracked.recognition.region
        (prediction,) = model.classify_regions(frame, [region], explain=True)
        conflicts = self._list_conflicts(cut_out(frame, region), prediction)
        with model.record_change("teach", amend=self.change_id) as change:
            for conflict in conflicts:
                model.relabel(conflict.id, self.label)
            taught = model.teach(self.label, frame, region, self._group, self._camera.name)
        if taught.moved_from is not None:
            conflicts.append(MovedExample(taught.id, taught.moved_from))
        self._keyframes.accept_keyframe(tracked.appearance)
        self._signatures.append(prediction.signature)
        self.change_id = change.id or self.change_id
        self.moved += conflicts
        self.example_ids.append(taught.id)
        if taught.added:
            self.added_ids.append(taught.id)

    def _list_conflicts(self, crop: Frame, prediction: Prediction) -> list[MovedExample]:
        """Return the examples that show this object under another label."""
        camera, latest = self._camera, self._camera.latest
        other_objects_groups = {
            format_group_name(camera.name, tracked.track)
            for tracked in (latest.scene.objects if latest else ())
            if tracked.track != self._track
        }
        examples = list_duplicate_examples(
            self._model, crop, prediction, self.label, other_objects_groups
        )
        if not self.example_ids:
            examples += list_track_examples(self._model, self._group, camera.start_time_s)
        return sorted({MovedExample(e.id, e.label) for e in examples if e.label != self.label})


def _is_more_occluded(tracked: TrackedObject, selected: TrackedObject) -> bool:
    limit = selected.appearance.occluded_fraction + _MAX_ADDED_OCCLUSION
    return tracked.is_occluded or tracked.appearance.occluded_fraction > limit
