"""Prometheus metrics. Labels come from routes and settings, never from what a client sent."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    Metric,
    ProcessCollector,
    disable_created_metrics,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

if TYPE_CHECKING:
    from ...models import Model
    from ..cameras.manager import CameraManager
    from ..cameras.results import Result
    from .inference import InferenceResult
    from .limits import Quota

disable_created_metrics()

_BUCKETS_S = (0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.035, 0.05, 0.1, 0.2, 0.5, 1, 2, 5)
_NO_CAMERA = ""


class Metrics:
    def __init__(self, quotas: Mapping[str, "Quota"]) -> None:
        self.registry = CollectorRegistry()
        self._gauges: dict[str, Gauge] = {}
        ProcessCollector(registry=self.registry)
        self.requests = self._create_counter(
            "requests", "Requests and WebSocket handshakes.", "route", "status"
        )
        self.request_s = self._create_histogram(
            "request", "From a request to its response.", "route"
        )
        self.stage_s = self._create_histogram(
            "stage", "Time for a frame in a stage.", "camera", "stage"
        )
        self.delay_s = self._create_histogram("delay", "From capture to result.", "camera")
        self.objects = self._create_counter(
            "objects", "Objects in results, summed over frames.", "camera", "outcome"
        )
        self.events = self._create_counter("events", "Events of tracks.", "camera", "kind")
        self.stream_dropped = self._create_counter(
            "stream_dropped", "Frames dropped on /v1/stream."
        )
        self.cluster_jobs = self._create_counter(
            "cluster_jobs", "Jobs, by the replica that ran them.", "replica", "operation"
        )
        in_use = self.get_gauge("in_use", "Current use of a limited resource.", "resource")
        limit = self.get_gauge("limit", "The limit of a resource.", "resource")
        for name, quota in quotas.items():
            in_use.labels(name).set_function(lambda quota=quota: quota.used)
            limit.labels(name).set(quota.limit)

    def get_gauge(self, name: str, description: str, *labels: str) -> Gauge:
        """Return the gauge `name`, creating it on first use: outputs restart on a reload."""
        if name not in self._gauges:
            self._gauges[name] = Gauge(
                f"rangesight_{name}", description, labels, registry=self.registry
            )
        return self._gauges[name]

    def register_collectors(self, model: "Model", cameras: "CameraManager") -> None:
        self.get_gauge("model_revision", "The served revision.").set_function(
            lambda: model.revision
        )
        self.registry.register(_CameraStatusCollector(cameras))
        cameras.subscribe(self._record_camera_result)

    def record_inference(self, result: "InferenceResult", total_s: float) -> None:
        queue_s = total_s - sum(result.stages_s.values())
        self._record_frame(_NO_CAMERA, result.stages_s | {"queue": queue_s}, result.labels)

    def _record_camera_result(self, result: "Result") -> None:
        labels = [tracked_object.recognition.label for tracked_object in result.scene.objects]
        self._record_frame(result.camera, result.scene.stage_s, labels)
        self.delay_s.labels(result.camera).observe(result.delay_s)
        for event in result.events:
            self.events.labels(result.camera, event.kind).inc()

    def _record_frame(
        self, camera: str, stages_s: Mapping[str, float], labels: Sequence[str | None]
    ) -> None:
        for stage, seconds in stages_s.items():
            self.stage_s.labels(camera, stage).observe(seconds)
        unknown_count = labels.count(None)
        self.objects.labels(camera, "unknown").inc(unknown_count)
        self.objects.labels(camera, "named").inc(len(labels) - unknown_count)

    def _create_counter(self, name: str, description: str, *labels: str) -> Counter:
        return Counter(f"rangesight_{name}", description, labels, registry=self.registry)

    def _create_histogram(self, name: str, description: str, *labels: str) -> Histogram:
        name = f"rangesight_{name}_seconds"
        return Histogram(name, description, labels, registry=self.registry, buckets=_BUCKETS_S)


class _CameraStatusCollector(Collector):
    """Collected at each scrape, so that a camera that is down is still exported."""

    FIELDS = (
        (CounterMetricFamily, "frames", "frames", "Frames received from a camera."),
        (CounterMetricFamily, "dropped", "dropped", "Frames skipped to keep up."),
        (CounterMetricFamily, "restarts", "restarts", "Restarts of a camera."),
        (GaugeMetricFamily, "fps", "fps", "A camera's frames a second."),
        (
            GaugeMetricFamily,
            "frame_age_seconds",
            "frame_age_s",
            "Age of the newest result's frame.",
        ),
    )

    def __init__(self, cameras: "CameraManager") -> None:
        self.cameras = cameras

    def collect(self) -> Iterator[Metric]:
        statuses = [camera.get_status() for camera in self.cameras]
        up = GaugeMetricFamily("rangesight_camera_up", "1 while it streams.", labels=["camera"])
        for status in statuses:
            up.add_metric([status.name], status.state == "streaming")
        yield up
        for kind, name, field, description in self.FIELDS:
            family = kind(f"rangesight_camera_{name}", description, labels=["camera"])
            for status in statuses:
                if (value := getattr(status, field)) is not None:
                    family.add_metric([status.name], value)
            yield family
