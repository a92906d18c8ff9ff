"""What the routes share: the model, the cameras, the inbox, and executors for blocking work."""

import asyncio
import difflib
import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack, closing
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

from ..drivers.codecs import image_decoder
from ..drivers.errors import UnavailableError
from ..models import Model
from ..models.pipeline import Pipeline
from .cameras.inbox import Inbox
from .cameras.manager import CameraManager
from .cameras.teaching import TeachingSession
from .runtime.inference import InferenceBackend, InferenceJob, InferenceResult, Task, run_inference
from .runtime.limits import BoundedExecutor, Quotas
from .runtime.logs import ProgressLog
from .runtime.metrics import Metrics
from .runtime.reconfiguration import Reconfigurator, SettingsChanges
from .settings import Settings

log = logging.getLogger(__name__)

_CONFIGURATION_QUEUE_SIZE = 8
_QUERY_THREAD_COUNT = 1
"""One, so that queries leave the other cores to the cameras."""


class _Components(NamedTuple):
    model: Model
    cameras: CameraManager
    inbox: Inbox
    reconfigurator: Reconfigurator


class AppContext:
    """One service's components. They load in the background, so that /healthz answers meanwhile.

    `read_settings` returns the settings as they are now, for a reload.
    """

    def __init__(
        self, settings: Settings, read_settings: Callable[[], Settings] | None = None
    ) -> None:
        self.settings = settings
        self.quotas = Quotas(settings.limits)
        self.run = BoundedExecutor("recognition", settings.workers, settings.limits.queue)
        # Writes have their own thread, so that recognition never waits for teaching.
        self.write = BoundedExecutor("teaching", 1, settings.limits.queue)
        # So have reads of the model file, which wait while a write commits.
        self.browse = BoundedExecutor("browsing", 1, settings.limits.queue)
        # And reloads and device discovery, which wait for drivers.
        self.configure = BoundedExecutor("configuration", 1, _CONFIGURATION_QUEUE_SIZE)
        # And history queries, which may read millions of rows.
        self.query = BoundedExecutor("history", _QUERY_THREAD_COUNT, settings.limits.queue)
        self.metrics = Metrics(
            {
                "requests": self.quotas.requests,
                "websockets": self.quotas.websockets,
                "buffered_bytes": self.quotas.buffered,
                "recognition_jobs": self.run.jobs,
                "teaching_jobs": self.write.jobs,
            }
        )
        self.teaching_sessions: dict[tuple[str, int], TeachingSession] = {}
        """The running ones, by camera and track. Only the event loop uses it."""
        self.loaded: Future[_Components] = Future()
        self._backend: InferenceBackend = self._run_local_inference
        self._read_settings = read_settings or (lambda: settings)
        self._resources = ExitStack()

    @property
    def model(self) -> Model:
        return self._get_components().model

    @property
    def cameras(self) -> CameraManager:
        return self._get_components().cameras

    @property
    def inbox(self) -> Inbox:
        return self._get_components().inbox

    @property
    def reconfigurator(self) -> Reconfigurator:
        return self._get_components().reconfigurator

    async def recognise(
        self, task: Task, body: bytes, content_type: str, masks: bool, explain: bool, **options: Any
    ) -> InferenceResult:
        pixels, max_range_m = self.settings.limits.pixels, self.settings.max_range_m
        job = InferenceJob(task, body, content_type, pixels, max_range_m, masks, explain, **options)
        start_s = perf_counter()
        result = await self._backend(job)
        # This runs once the caller has sent the response.
        asyncio.get_running_loop().call_soon(
            self.metrics.record_inference, result, perf_counter() - start_s
        )
        return result

    def reload_settings(self) -> SettingsChanges:
        """Read and apply the settings. If they are invalid, raise InputError and change nothing."""
        changes = self.reconfigurator.apply_settings(self._read_settings())
        self.settings = self.reconfigurator.settings
        log.info("reloaded the settings", extra=vars(changes))
        if changes.restart_required:
            log.warning("these settings need a restart: %s", ", ".join(changes.restart_required))
        return changes

    def start(self) -> None:
        threading.Thread(target=self._load, name="loading", daemon=True).start()

    def stop(self) -> None:
        for executor in (self.run, self.write, self.browse, self.configure, self.query):
            executor.close()
        if self.loaded.done():
            self._resources.close()

    async def _run_local_inference(self, job: InferenceJob) -> InferenceResult:
        return await self.run(run_inference, self.model, job)

    def _get_components(self) -> _Components:
        if not self.loaded.done() or self.loaded.exception():
            raise UnavailableError("the model is still loading")
        return self.loaded.result()

    def _load(self) -> None:
        try:
            components = self._open_components()
        except Exception as error:
            self._resources.close()
            self.loaded.set_exception(error)
        else:
            self.loaded.set_result(components)

    def _open_components(self) -> _Components:
        settings, model = self.settings, self._open_model()
        cameras = CameraManager(
            self._open_pipeline(model),
            settings.state_directory,
            lambda: model.pose_estimator.create_tracker(blocking=False),
            None if settings.cluster else model.load_counter,
        )
        inbox = Inbox(settings.state_directory / "inbox.sqlite")
        self._resources.enter_context(closing(inbox))
        cameras.subscribe(inbox.sample_result)
        self.metrics.register_collectors(model, cameras)
        output_factories = {
            "mqtt": self._make_mqtt_output,
            "ros2": partial(self._make_ros2_output, model),
        }
        reconfigurator = Reconfigurator(settings, cameras, output_factories)
        self._resources.enter_context(closing(reconfigurator))
        reconfigurator.apply_settings(settings)
        cameras.start()
        return _Components(model, cameras, inbox, reconfigurator)

    def _open_model(self) -> Model:
        settings = self.settings
        model = self._resources.enter_context(
            Model.open(
                settings.model,
                channels=settings.channels,
                fusion=settings.fusion,
                create=True,
                progress=ProgressLog(),
                keep_empty=False,
            )
        )
        if not settings.model.exists():
            _warn_of_missing_model(settings.model.resolve())
        image_decoder.warm_up()
        model.warm_up()
        return model

    def _open_pipeline(self, model: Model) -> Pipeline:
        """Return the cameras' stages, which run on replicas if the settings name a cluster."""
        if not (cluster := self.settings.cluster):
            return Pipeline(model)
        from .integrations.cluster import join_cluster

        dispatcher = join_cluster(cluster, model, self._run_local_inference, self.metrics)
        self._backend = dispatcher.run_inference
        return Pipeline(self._resources.enter_context(dispatcher), dispatcher.propose_regions)

    def _make_mqtt_output(
        self, settings: Settings, cameras: CameraManager
    ) -> AbstractContextManager[object]:
        from .integrations.mqtt.publisher import Publisher

        assert settings.mqtt
        return Publisher(settings.mqtt, cameras, self.metrics, settings.state_directory)

    def _make_ros2_output(
        self, model: Model, settings: Settings, cameras: CameraManager
    ) -> AbstractContextManager[object]:
        from .integrations.ros2 import create_ros2_publisher

        assert settings.ros2
        if settings.ros2.pose:
            # A camera that compiled the pose search itself would give no result meanwhile.
            model.pose_estimator.warm_up()
        return create_ros2_publisher(settings.ros2, cameras)


def _warn_of_missing_model(path: Path) -> None:
    names = [other.name for other in path.parent.glob("*.rsm") if other.is_file()]
    suggestions = difflib.get_close_matches(path.name, names, n=1)
    log.warning(
        "%s does not exist: serving an empty model, which the first change will save there%s",
        path,
        "".join(f". Did you mean {name}?" for name in suggestions),
    )
