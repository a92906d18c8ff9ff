"""A camera's result for one frame, and a cache of the results that clients have received."""

import threading
from dataclasses import dataclass, field

from ...models.scene.follow import Scene, TrackedObject
from .schemas import EventOut, ResultOut

_MAX_RESULT_COUNT = 48
_MAX_PIXEL_COUNT = 16 * 640 * 480
"""About 35 MB of depth and colour: over a second of previews, more at lower resolutions."""
_MIN_RESULT_COUNT = 3


@dataclass(frozen=True, eq=False)
class Result:
    """A camera's scene, with its numbered events."""

    camera: str
    reference: str
    scene: Scene
    events: list[EventOut]
    last_event: int
    delay_s: float
    """From capture to this result."""
    has_poses: bool = False
    """Whether poses were estimated, each with its class's current object model."""
    _schemas: dict[tuple[bool, bool], ResultOut] = field(default_factory=dict)

    @property
    def time_s(self) -> float:
        return self.scene.frame.time_s or 0.0

    def get_object(self, track: int) -> TrackedObject | None:
        return next((tracked for tracked in self.scene.objects if tracked.track == track), None)

    def to_schema(self, masks: bool = False, poses: bool = False) -> ResultOut:
        """Return the JSON schema without events. It is built once for all clients."""
        if (key := (masks, poses)) not in self._schemas:
            schema = ResultOut.from_scene(self.scene, self.camera, self.reference, masks)
            if not poses:  # Another client may have requested them.
                for item in schema.objects:
                    item.pose = item.pick = None
            self._schemas[key] = schema
        return self._schemas[key]


class ResultCache:
    """The newest results by frame number, bounded in count and pixels. Thread-safe."""

    def __init__(self) -> None:
        self._results: dict[int, Result] = {}
        self._lock = threading.Lock()

    def add_result(self, result: Result) -> None:
        frame = result.scene.frame
        capacity = _MAX_PIXEL_COUNT // frame.depth_m.size
        capacity = min(max(capacity, _MIN_RESULT_COUNT), _MAX_RESULT_COUNT)
        with self._lock:
            self._results[frame.number] = result
            for frame_number in list(self._results)[:-capacity]:
                del self._results[frame_number]

    def get_result(self, frame_number: int) -> Result | None:
        return self._results.get(frame_number)

    def clear(self) -> None:
        with self._lock:
            self._results.clear()
