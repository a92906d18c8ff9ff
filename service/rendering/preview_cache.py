"""Live previews, encoded on demand, shared between viewers and limited in CPU time."""

import asyncio
import time
from typing import NamedTuple

from ...drivers import Frame
from ..cameras.results import Result
from ..cameras.worker import CameraWorker
from .preview_encoding import Layer, encode_jpeg, encode_preview_message
from .preview_schemas import LivePreview, PreviewFrame, PreviewObject, PreviewVolume
from .wireframes import project_wireframe

_CPU_FRACTION = 0.04
"""Of one core, for all cameras and viewers together. Costlier previews are encoded less often."""
_MAX_AGE_S = 0.1
"""Up to this age, a preview that was encoded for one viewer is sent to the others."""
_MAX_COOLDOWN_S = 1.0


class EncodedPreview(NamedTuple):
    time_s: float
    """The capture time of its frame."""
    message: bytes


class PreviewCache:
    """The newest preview of each camera and layer. For use on the event loop only."""

    def __init__(self) -> None:
        self._entries: dict[tuple[str, Layer], tuple[float, EncodedPreview]] = {}
        self._lock = asyncio.Lock()
        self._cooldown_end_s = 0.0

    async def get_preview(
        self, camera: CameraWorker, layer: Layer, previous: EncodedPreview | None
    ) -> EncodedPreview | None:
        """Return a preview other than `previous`, or None if `camera` has no result."""
        key = camera.name, layer
        request_time_s = time.monotonic()
        async with self._lock:
            encoded_s, preview = self._entries.get(key, (0.0, None))
            if preview is not previous and encoded_s > request_time_s - _MAX_AGE_S:
                return preview
            await asyncio.sleep(self._cooldown_end_s - time.monotonic())
            if (result := camera.latest) is None:
                return None
            start_s = time.monotonic()
            preview, cpu_s = await asyncio.to_thread(_encode_preview, camera, result, layer)
            self._cooldown_end_s = start_s + min(cpu_s / _CPU_FRACTION, _MAX_COOLDOWN_S)
            self._entries[key] = time.monotonic(), preview
            return preview


def _encode_preview(
    camera: CameraWorker, result: Result, layer: Layer
) -> tuple[EncodedPreview, float]:
    """Return the preview of `result`, and the CPU seconds that encoding it took."""
    start_s = time.thread_time()
    camera.retain_preview(result)
    frame = result.scene.frame
    objects = [
        PreviewObject.from_frame(frame, tracked_object.recognition, tracked_object.track)
        for tracked_object in result.scene.objects
    ]
    header = LivePreview(
        status=camera.get_status(),
        still=PreviewFrame.from_frame(frame, objects),
        volumes=_project_volumes(camera, frame),
    )
    message = encode_preview_message(header, encode_jpeg(frame, layer))
    return EncodedPreview(result.time_s, message), time.thread_time() - start_s


def _project_volumes(camera: CameraWorker, frame: Frame) -> list[PreviewVolume]:
    lens, layout, counts = frame.lens, camera.tracking.layout, camera.tracking.counts
    volumes = []
    for name, volume in [(None, layout.volume), *layout.zones.items()]:
        if volume is None:
            continue
        lines = []
        if lens and lens.has_centre:
            lines = project_wireframe(volume, lens, frame.shape, camera.pose)
        fields = {"name": name, "lines": lines, "count": counts.get(name) if name else None}
        volumes.append(PreviewVolume.model_validate(fields))
    return volumes
