"""The set of a service's cameras, which can change while it runs."""

import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from pathlib import Path

from ...drivers.errors import InputError, NotFoundError
from ...models.parallelism import LoadCounter
from ...models.pipeline import Pipeline
from ...models.scene.follow import PoseTracker
from .config import CameraConfig
from .frame_executor import FrameExecutor
from .listeners import ResultListener, ResultListeners
from .pose_demand import PoseDemand
from .settings import HistorySettings
from .worker import CameraWorker


@dataclass(frozen=True)
class CameraChanges:
    """Camera names, by what `CameraManager.configure` did with them."""

    added: list[str]
    changed: list[str]
    removed: list[str]


class CameraManager:
    """Cameras by name, each with a state file in `state_directory`. Thread-safe."""

    def __init__(
        self,
        pipeline: Pipeline,
        state_directory: Path,
        create_pose_tracker: Callable[[], PoseTracker] | None = None,
        load: LoadCounter | None = None,
    ) -> None:
        """See `FrameExecutor` for `load`."""
        self._executor = FrameExecutor(load)
        self._pose_demand = PoseDemand(create_pose_tracker)
        self._pipeline = pipeline
        self._state_directory = state_directory
        # Replaced and never modified, so that readers need no lock.
        self._cameras: dict[str, CameraWorker] = {}
        self._listeners = ResultListeners()
        self._is_started = False
        self._lock = threading.Lock()

    def __getitem__(self, name: str) -> CameraWorker:
        cameras = self._cameras
        if name not in cameras:
            names = ", ".join(cameras) or "none; add one with --camera NAME=SOURCE"
            raise NotFoundError(f"there is no camera {name!r} (cameras: {names})")
        return cameras[name]

    def __iter__(self) -> Iterator[CameraWorker]:
        return iter(self._cameras.values())

    def configure(
        self, configs: Mapping[str, CameraConfig], retention: HistorySettings
    ) -> CameraChanges:
        """Add, change and remove cameras to match `configs`. On an InputError, none changes."""
        with self._lock:
            previous = self._cameras
            names = {*configs, *previous}
            if len({name.casefold() for name in names}) < len(names):
                raise InputError("cameras: names must differ in more than letter case")
            with ExitStack() as rollback:
                added: dict[str, CameraWorker] = {}
                for name in (name for name in configs if name not in previous):
                    path = self._state_directory / f"{name}.db"
                    demand = PoseDemand(self._pose_demand.create_tracker, self._pose_demand)
                    added[name] = CameraWorker(
                        name, configs[name], self._pipeline, path, retention, demand, self._executor
                    )
                    rollback.callback(added[name].store.close)
                rollback.pop_all()

            # Removed cameras stop first, since another may take over their device.
            removed = [name for name in previous if name not in configs]
            _call_concurrently(CameraWorker.stop, [previous[name] for name in removed])
            changed = [
                name
                for name in configs
                if name in previous and previous[name].reconfigure(configs[name])
            ]
            self._cameras = {name: previous.get(name) or added[name] for name in configs}
            for name in removed:
                previous[name].close()
            for camera in self:
                camera.retention = retention
            for camera in added.values():
                camera.subscribe(self._listeners.publish_result)
                if self._is_started:
                    camera.start()
            return CameraChanges(list(added), changed, removed)

    def start(self) -> None:
        with self._lock:
            self._is_started = True
            for camera in self:
                camera.start()

    def stop(self) -> None:
        """Release every camera. Their event logs stay usable until `close`."""
        with self._lock:
            self._is_started = False
            _call_concurrently(CameraWorker.stop, list(self))

    def close(self) -> None:
        self.stop()
        for camera in self:
            camera.close()
        self._executor.close()

    def subscribe(self, listener: ResultListener) -> Callable[[], object]:
        """Pass every present and future camera's results to `listener`; return its remover."""
        return self._listeners.subscribe(listener)

    def request_poses(self) -> AbstractContextManager[None]:
        """Return a context during which every camera's results have objects' poses."""
        return self._pose_demand.open_request()


def _call_concurrently(action: Callable[[CameraWorker], None], cameras: list[CameraWorker]) -> None:
    """Run `action` on a thread for each camera, so that hung drivers' timeouts do not add up."""
    with ThreadPoolExecutor(len(cameras) or 1) as pool:
        list(pool.map(action, cameras))
