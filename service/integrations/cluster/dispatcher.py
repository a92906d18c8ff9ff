"""The service's side of the cluster: it remains the only writer, and dispatches inference.

Any job that no replica can run at the newest revision runs locally. A result is therefore never
stale, and a model change or a lost replica reduces capacity but fails no request.
"""

import asyncio
import itertools
import logging
import threading
import time
from collections.abc import Generator, Sequence
from contextlib import contextmanager, suppress
from copy import deepcopy
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import ray
from ray import serve
from ray.exceptions import RayError
from ray.serve.exceptions import BackPressureError, RayServeException

from ....drivers import Frame
from ....models import Model
from ....models.region import Region
from ....models.results import Prediction
from ....models.scene.find import SceneSettings, SegmentationResult, segment_objects
from ...runtime.inference import InferenceBackend, InferenceJob, InferenceResult
from ...runtime.metrics import Metrics
from ...settings import ClusterSettings
from .replica import MODEL_INDEPENDENT_OPERATIONS, PublishedModel, Replica, Reply

log = logging.getLogger(__name__)

_REQUEST_TIMEOUT_S = 5.0
_CAMERA_TIMEOUT_S = 2.0
_COOLDOWN_S = 2.0
"""After a timeout the cluster is bypassed for this long, so that not every frame waits for one."""
_POLL_INTERVAL_S = 0.05
_EXPORT_IDLE_RATIO = 3
"""An export locks the model file, so publishing idles this many times as long, for teaching."""


class ClusterDispatcher:
    """An `InferenceBackend` (`run_inference`), a `RegionProposer` and a `RegionClassifier`."""

    def __init__(
        self,
        settings: ClusterSettings,
        model: Model,
        local_backend: InferenceBackend,
        metrics: Metrics,
    ) -> None:
        self._settings, self._model, self._local_backend = settings, model, local_backend
        self._job_counter = metrics.cluster_jobs
        self._handle: Any = None
        self._published: tuple[int, PublishedModel] | None = None
        self._cooldown_end_s = 0.0
        self._stop_event = threading.Event()
        self._publisher = threading.Thread(target=self._publish_model, name="publish", daemon=True)

    def __enter__(self) -> Self:
        ray.init(self._settings.address, log_to_driver=False, configure_logging=False)
        threading.Thread(target=self._deploy_replicas, name="deploy", daemon=True).start()
        self._publisher.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_event.set()
        self._publisher.join()
        with suppress(RayError, RayServeException):
            serve.delete(self._settings.name, _blocking=False)
        ray.shutdown()

    @property
    def revision(self) -> int:
        return self._model.revision

    async def run_inference(self, job: InferenceJob) -> InferenceResult:
        reply = None
        if published := self._get_published_model("run_inference"):
            with self._submit_operation(published, "run_inference", (job,)) as response:
                reply = await asyncio.wait_for(response, _REQUEST_TIMEOUT_S)
        return self._unwrap_reply("run_inference", reply) or await self._local_backend(job)

    def classify_regions(
        self, frame: Frame, regions: Sequence[Region], explain: bool = False, screen: bool = False
    ) -> list[Prediction]:
        if not regions:
            return []
        predictions = self._run_remotely("classify_regions", frame, list(regions), explain, screen)
        return predictions or self._model.classify_regions(frame, regions, explain, screen)

    def propose_regions(self, frame: Frame, settings: SceneSettings) -> SegmentationResult:
        segmentation = self._run_remotely("propose_regions", frame, settings)
        return segmentation or segment_objects(frame, settings)

    def _run_remotely(self, operation: str, *arguments: Any) -> Any:
        """Block for a replica's result; None if the caller must compute it."""
        reply = None
        if published := self._get_published_model(operation):
            with self._submit_operation(published, operation, arguments) as response:
                reply = response.result(timeout_s=_CAMERA_TIMEOUT_S)
        # A copy is writable, and does not pin memory in Ray's object store.
        return deepcopy(self._unwrap_reply(operation, reply))

    def _get_published_model(self, operation: str) -> PublishedModel | None:
        """Return None if the cluster is unavailable, or its model is too old for `operation`."""
        if self._handle is None or time.monotonic() < self._cooldown_end_s:
            return None
        revision, published = self._published or (None, None)
        is_usable = revision == self.revision or operation in MODEL_INDEPENDENT_OPERATIONS
        return published if is_usable else None

    @contextmanager
    def _submit_operation(
        self, published: PublishedModel, operation: str, arguments: tuple[Any, ...]
    ) -> Generator[Any]:
        """Yield the pending response, and suppress the cluster's failures in waiting for it."""
        response = self._handle.run_operation.remote(published, operation, arguments)
        try:
            yield response
        except BackPressureError:
            pass
        except TimeoutError:
            response.cancel()
            self._cooldown_end_s = time.monotonic() + _COOLDOWN_S
            log.warning("the cluster did not answer in time")
        except (RayError, RayServeException) as error:
            log.warning("a replica failed: %s", type(error).__name__)

    def _unwrap_reply(self, operation: str, reply: Reply | None) -> Any:
        """Return the result, and count the job for its replica, or else for the service."""
        replica_name, result = reply or ("", None)
        self._job_counter.labels("" if result is None else replica_name, operation).inc()
        return result

    def _deploy_replicas(self) -> None:
        settings = self._settings
        deployment: Any = serve.deployment(
            num_replicas=settings.replicas,
            ray_actor_options={"num_cpus": 1},
            max_ongoing_requests=2,  # One running and one in transit.
            max_queued_requests=4 * settings.replicas,
            logging_config={"enable_access_log": False},
        )(Replica)
        try:
            # Ray's HTTP proxy would bypass the service's tokens and limits.
            serve.start(proxy_location="Disabled")
            self._handle = serve.run(deployment.bind(), name=settings.name, route_prefix=None)
            log.info("%d replicas are running", settings.replicas)
        except Exception:
            if not self._stop_event.is_set():
                log.exception("the replicas did not start, so all inference runs locally")

    def _publish_model(self) -> None:
        # Increasing across restarts too, for a replica that has outlived the previous service.
        serials = itertools.count(time.time_ns())
        while not self._stop_event.wait(_POLL_INTERVAL_S):
            revision = self.revision
            if self._published and self._published[0] == revision:
                continue
            start_s = time.monotonic()
            try:
                file = ray.put(_export_model(self._model))
                self._published = revision, PublishedModel(next(serials), file)
            except Exception:
                log.exception("cannot publish the model to the cluster")
                self._stop_event.wait(_COOLDOWN_S)
            self._stop_event.wait(_EXPORT_IDLE_RATIO * (time.monotonic() - start_s))


def _export_model(model: Model) -> bytes:
    with TemporaryDirectory(prefix="rangesight-") as directory:
        model.export(Path(directory, "model"))
        return Path(directory, "model").read_bytes()
