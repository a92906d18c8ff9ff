"""One camera's tracks, layout, empty scene and counters, kept in step with its state file."""

import io
import threading
import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from pydantic import TypeAdapter

from ...drivers import Frame, InputError
from ...drivers.errors import NotFoundError
from ...models.pipeline import Pipeline
from ...models.scene.empty import EmptyScene
from ...models.scene.find import SceneSettings
from ...models.scene.follow import Follower
from ...models.scene.tracking.counting import CounterState, CountUpdate
from ...models.scene.tracking.events import Event
from .config import CameraConfig
from .event_log import EventLog
from .layout_overrides import OVERRIDES_ADAPTER, apply_overrides, update_overrides
from .pose_demand import PoseDemand
from .results import Result
from .schemas import EventOut
from .settings import Layout
from .state_store import CameraStateStore, PersistentCounter

_RESERVED_EVENTS_PER_FRAME = 5000
"""Five events for each of 1,000 objects."""
_COUNTERS_ADAPTER = TypeAdapter(dict[str, CounterState])


class StaleLayoutError(InputError):
    """The layout has changed since the client read it."""


class TrackingState:
    """Every method is thread-safe. Those that change something wait for the current frame."""

    def __init__(
        self,
        name: str,
        config: CameraConfig,
        pipeline: Pipeline,
        store: CameraStateStore,
        event_log: EventLog,
    ) -> None:
        """Load the state from `store`. Raises ValueError if it is damaged."""
        self._name, self._config, self._pipeline = name, config, pipeline
        self._store, self._event_log = store, event_log
        self._frame_number = 0
        self._lock = threading.Lock()
        self._track_ids = PersistentCounter(store, "last_track")
        self._overrides = OVERRIDES_ADAPTER.validate_python(store.get_value("layout_overrides"))
        self.layout = self._compute_layout()
        empty_bytes = store.get_value("empty_scene")
        empty = empty_bytes and EmptyScene(np.load(io.BytesIO(empty_bytes)))
        self._create_follower(empty, _COUNTERS_ADAPTER.validate_python(store.get_value("counters")))

    @property
    def has_empty_scene(self) -> bool:
        return self._follower.settings.empty is not None

    def process_frame(self, frame: Frame, pose_demand: PoseDemand) -> Result:
        with self._lock:
            # A full disk must fail the frame before it produces events, or they would be lost.
            self._event_log.numbers.reserve_ids(_RESERVED_EVENTS_PER_FRAME)
            pose_tracker = pose_demand.select_tracker(self._follower.pose_tracker)
            self._follower.pose_tracker = pose_tracker
            scene = self._follower.step(frame)
            self._frame_number = frame.number
            events = []
            if scene.events:
                events = self._record_events(scene.events, frame.time_s, scene.count_updates)
            return Result(
                self._name,
                self._config.reference,
                scene,
                events,
                self._event_log.last,
                time.time() - (frame.time_s or 0.0),
                pose_tracker is not None and not pose_tracker.is_outdated,
            )

    def set_config(self, config: CameraConfig, keep_tracks: bool) -> None:
        with self._lock:
            self._config = config
            layout = self._compute_layout()
            if not keep_tracks:
                self._create_follower(self._follower.settings.empty, self._end_tracks())
            self._apply_layout(layout)

    def finish(self) -> None:
        """End every track, and release the reserved event numbers and track ids."""
        with self._lock:
            self._end_tracks()
            self._event_log.numbers.release_ids()
            self._track_ids.release_ids()

    def has_track(self, track: int) -> bool:
        """Whether the track is in view, or missing and not yet timed out."""
        return self._follower.has_track(track)

    def set_layout(self, layout: Layout, expected_etags: Sequence[str] | None = None) -> None:
        """Replace the layout, unless `expected_etags` is given and lacks the current one's."""
        with self._lock:
            if expected_etags is not None and self.layout.compute_etag() not in expected_etags:
                raise StaleLayoutError(
                    f"the layout of camera {self._name} has changed since it was read: "
                    "read it again and repeat the change"
                )
            self._store_overrides(layout)
            self._apply_layout(layout)

    def rename_zone(self, old_name: str, new_name: str) -> Layout:
        with self._lock:
            if old_name not in self.layout.zones:
                raise NotFoundError(f"camera {self._name} has no zone {old_name!r}")
            if new_name != old_name and new_name in self.layout.zones:
                raise InputError(f"camera {self._name} already has a zone {new_name!r}")
            zones = {
                new_name if name == old_name else name: volume
                for name, volume in self.layout.zones.items()
            }
            layout = self.layout.model_copy(update={"zones": zones})
            self._store_overrides(layout)
            self.layout = layout
            self._record_events(self._follower.zones.rename_zone(old_name, new_name))
            return layout

    def set_empty_scene(self, empty: EmptyScene | None) -> None:
        buffer = io.BytesIO()
        if empty is not None:
            np.save(buffer, empty.nearest_m)
        with self._lock:
            self._store.set_values({"empty_scene": buffer.getvalue() or None})
            self._follower.settings = replace(self._follower.settings, empty=empty)

    def reset_totals(self) -> None:
        with self._lock:
            self._store.set_values({"counters": {}})  # Fails first if the file cannot be written.
            self._follower.zones.reset_totals()
            self._record_events([])

    def _create_follower(self, empty: EmptyScene | None, states: dict[str, CounterState]) -> None:
        self._follower = Follower(
            self._pipeline.classifier,
            SceneSettings(
                self._config.settings.max_range_m, self.layout.volume, empty, self._config.pose
            ),
            self.layout.zones,
            self._track_ids,
            states,
            proposer=self._pipeline.proposer,
        )
        self.counts = self._follower.zones.get_counts()

    def _compute_layout(self) -> Layout:
        return apply_overrides(
            self._name, self._config.settings.layout, self._overrides, self._config.reference
        )

    def _store_overrides(self, layout: Layout) -> None:
        overrides = update_overrides(
            self._overrides,
            self._config.settings.layout,
            self.layout,
            layout,
            self._config.reference,
        )
        self._store.set_values({"layout_overrides": OVERRIDES_ADAPTER.dump_python(overrides)})
        self._overrides = overrides

    def _apply_layout(self, layout: Layout) -> None:
        self.layout = layout
        self._follower.settings = replace(
            self._follower.settings,
            max_range_m=self._config.settings.max_range_m,
            volume=layout.volume,
            pose=self._config.pose,
        )
        self._record_events(self._follower.zones.set_volumes(layout.zones))

    def _end_tracks(self) -> dict[str, CounterState]:
        """End every track. Store and return the counters as they were, with the objects present."""
        states = self._follower.zones.get_states()
        self._record_events(self._follower.finish(), states=states)
        return states

    def _record_events(
        self,
        events: Sequence[Event],
        time_s: float | None = None,
        count_updates: Sequence[CountUpdate] = (),
        states: dict[str, CounterState] | None = None,
    ) -> list[EventOut]:
        """Append `events` to the log, and store the counters (`states`, else the current ones)."""
        zones = self._follower.zones
        self.counts = zones.get_counts()
        values = {"counters": _COUNTERS_ADAPTER.dump_python(states or zones.get_states())}
        return self._event_log.append_events(
            events, self._frame_number, time_s or time.time(), count_updates, values
        )
