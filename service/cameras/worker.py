"""One camera at run time: the thread that turns its frames into results, and its status."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from pathlib import Path

from ...drivers import Frame, InputError
from ...drivers.errors import NotFoundError, UnavailableError
from ...models.pipeline import Pipeline
from ...models.scene.follow import TrackedObject
from ...models.scene.geometry import Pose
from .config import CameraConfig
from .event_log import EventLog
from .frame_buffer import LatestFrameBuffer
from .frame_executor import FrameExecutor
from .listeners import ResultListener, ResultListeners
from .pose_demand import PoseDemand
from .results import Result, ResultCache
from .schemas import CameraStatus, Playback
from .settings import CameraSettings, HistorySettings
from .state_store import CameraStateStore
from .tracking_state import TrackingState

log = logging.getLogger(__name__)

_POLL_INTERVAL_S = 0.2
_RETENTION_INTERVAL_S = 5.0


class CameraWorker:
    """Every method is thread-safe. Those that change something wait for the current frame."""

    def __init__(
        self,
        name: str,
        config: CameraConfig,
        pipeline: Pipeline,
        state_path: Path,
        retention: HistorySettings,
        pose_demand: PoseDemand,
        executor: FrameExecutor,
    ) -> None:
        self.name = name
        self.config = config
        self.retention = retention
        self._pose_demand = pose_demand
        self._executor = executor
        self.start_time_s = time.time()
        self.store = CameraStateStore(state_path)
        try:
            self.event_log = EventLog(name, self.store)
            self.tracking = TrackingState(name, config, pipeline, self.store, self.event_log)
        except ValueError as error:
            self.store.close()
            raise UnavailableError(f"the state file {state_path} is damaged: {error}") from None
        self._latest: Result | None = None
        self._problem: str | None = None
        self._listeners = ResultListeners()
        # Separate caches, so that a fast stream cannot evict what a person is looking at.
        self._sent_results, self._previews, self._selections = (ResultCache() for _ in range(3))
        self._lock = threading.Lock()  # No frame is processed during `stop` or `reconfigure`.
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name=f"follow {name}", daemon=True)

    @property
    def settings(self) -> CameraSettings:
        return self.config.settings

    @property
    def pose(self) -> Pose | None:
        return self.config.pose

    @property
    def reference(self) -> str:
        return self.config.reference

    @property
    def frame_buffer(self) -> LatestFrameBuffer:
        return self.config.frame_buffer

    @property
    def is_stopped(self) -> bool:
        return self._stopping.is_set()

    @property
    def latest(self) -> Result | None:
        """The newest result; None while the camera is starting or down."""
        return self._latest if self.frame_buffer.get_status().state == "streaming" else None

    def start(self) -> None:
        self.frame_buffer.start()
        self._thread.start()

    def stop(self) -> None:
        """Release the camera and end every track. The event log stays usable until `close`."""
        if self.is_stopped:
            return
        self._stopping.set()
        self.frame_buffer.stop()
        with self._lock:
            try:
                self.tracking.finish()
            except UnavailableError as error:
                log.warning("camera %s: %s", self.name, error)

    def close(self) -> None:
        self.stop()
        self.store.close()

    def reconfigure(self, config: CameraConfig) -> bool:
        """Apply new settings; return whether any differ. Only a new source or pose ends tracks."""
        previous = self.config
        has_same_source = config.has_same_source(previous)
        keeps_tracks = has_same_source and config.has_same_pose(previous)
        if keeps_tracks and config.settings == previous.settings:
            self.config = replace(previous, is_detachable=config.is_detachable)
            return False
        if has_same_source:
            config = replace(config, frame_buffer=previous.frame_buffer)
            if self.frame_buffer.playback and config.settings.speed != previous.settings.speed:
                self.frame_buffer.playback.set_playback(speed=config.settings.speed)
        else:
            previous.frame_buffer.stop()
        with self._lock:
            self.config = config
            if not keeps_tracks:
                self._latest = None
                for cache in (self._sent_results, self._previews, self._selections):
                    cache.clear()
            self.tracking.set_config(config, keeps_tracks)
        if not has_same_source:
            self.frame_buffer.start()
        return True

    def subscribe(self, listener: ResultListener) -> Callable[[], object]:
        """Pass every result to `listener`; return the function that unsubscribes it."""
        return self._listeners.subscribe(listener)

    def request_poses(self) -> AbstractContextManager[None]:
        """Return a context during which results have objects' poses."""
        return self._pose_demand.open_request()

    def get_status(self) -> CameraStatus:
        buffer, latest = self.frame_buffer.get_status(), self._latest
        playback = self.frame_buffer.playback
        if self._problem and buffer.state != "down":
            buffer.state, buffer.problem = "down", self._problem
        elif buffer.state == "streaming" and not latest:
            buffer.state = "starting"
        return CameraStatus(
            **vars(buffer),
            name=self.name,
            source=self.settings.source,
            frame_age_s=latest and round(time.time() - latest.time_s, 4),
            delay_s=latest and round(latest.delay_s, 4),
            reference=self.reference,
            has_empty_scene=self.tracking.has_empty_scene,
            last_event=self.event_log.last,
            layout_etag=self.tracking.layout.compute_etag(),
            playback=playback and Playback.model_validate(playback),
            detachable=self.config.is_detachable,
        )

    def check_is_up(self) -> None:
        if (status := self.get_status()).state == "down":
            raise UnavailableError(f"camera {self.name} is down: {status.problem}")

    def retain_result(self, result: Result) -> None:
        """Keep a result that was sent to a client, which may select an object in it."""
        self._sent_results.add_result(result)

    def retain_preview(self, result: Result) -> None:
        """Keep a result that is displayed to a user, who may click an object in it."""
        self._previews.add_result(result)

    def select_object(self, track: int, frame_number: int | None) -> tuple[Frame, TrackedObject]:
        """Return a track's object in a retained frame, or for None in the newest one.

        A frame that is requested by number stays available until later selections displace it.
        """
        if frame_number is None:
            self.check_is_up()
            result, where = self.latest, "view"
        else:
            caches = self._selections, self._previews, self._sent_results
            result = next(filter(None, (cache.get_result(frame_number) for cache in caches)), None)
            if result is None:
                raise NotFoundError(
                    f"frame {frame_number} of camera {self.name} has expired: "
                    "select the object again"
                )
            self._selections.add_result(result)
            where = f"frame {frame_number}"
        if result is None or (tracked := result.get_object(track)) is None:
            raise NotFoundError(f"camera {self.name} has no track {track} in {where}")
        return result.scene.frame, tracked

    def _run(self) -> None:
        retention_due_s = 0.0
        while not self.is_stopped:
            buffer = self.frame_buffer
            if buffer.wait_for_frame(_POLL_INTERVAL_S):
                self._try_process_frame(buffer)
            elif buffer.get_status().state != "streaming":
                self._latest = None
                if buffer.is_stopped:  # During `reconfigure`, `wait_for_frame` does not block.
                    self._stopping.wait(_POLL_INTERVAL_S)
            if time.monotonic() > retention_due_s and not self._try_delete_expired_events():
                retention_due_s = time.monotonic() + _RETENTION_INTERVAL_S

    def _try_delete_expired_events(self) -> bool:
        try:
            return self.event_log.delete_expired(self.retention)
        except UnavailableError as error:
            if not self.is_stopped:
                log.warning("camera %s: %s", self.name, error)
            return False

    def _try_process_frame(self, buffer: LatestFrameBuffer) -> None:
        try:
            if result := self._executor.run_job(partial(self._process_newest_frame, buffer)):
                self._listeners.publish_result(result)
        except Exception as error:  # The next frame may be valid, so the thread continues.
            is_internal = not isinstance(error, InputError)
            problem = "an internal error" if is_internal else str(error)
            if problem != self._problem and not self.is_stopped:
                log.error("camera %s: %s", self.name, problem, exc_info=is_internal)
            self._latest, self._problem = None, problem

    def _process_newest_frame(self, buffer: LatestFrameBuffer) -> Result | None:
        with self._lock:
            if self.is_stopped or (frame := buffer.pop_frame(0)) is None:
                return None
            result = self.tracking.process_frame(frame, self._pose_demand)
            self._latest, self._problem = result, None
            return result
