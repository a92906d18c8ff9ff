"""The JSON of the camera routes, which `detect --track` prints too."""

from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field, SerializeAsAny

from ...models.scene.tracking.events import EventKind
from ..schemas import (
    Assumed,
    BaseSchema,
    Detection,
    FrameReference,
    RecognitionOut,
    Vector,
    make_optional_field,
)

if TYPE_CHECKING:
    from ...drivers import Frame
    from ...models.results import Recognition
    from ...models.scene.follow import Scene, TrackedObject

CameraState = Literal["starting", "streaming", "down"]
CaptureTime = Annotated[float | None, Field(description="The capture time in Unix seconds.")]
PlaybackSpeed = Annotated[
    float, Field(ge=0.01, le=16, description="A recording's rate as a multiple of its own.")
]


class TrackOut(RecognitionOut):
    """A tracked object."""

    track: int
    """The same from frame to frame, and never used again by this camera."""
    velocity_m_s: Vector | None
    """Null without a position, and in a track's first frame."""
    zones: tuple[str, ...]
    """The zones that it is in."""
    settled: bool
    """Whether the track has lasted and its latest recognitions agree. Act on these."""

    @classmethod
    def from_object(
        cls, tracked: "TrackedObject", mask_shape: tuple[int, int] | None = None
    ) -> Self:
        return cls.from_recognition(
            tracked.recognition,
            mask_shape,
            track=tracked.track,
            velocity_m_s=tracked.velocity_m_s,
            zones=tracked.zones,
            settled=tracked.is_settled,
        )


class ZoneOut(BaseSchema):
    present: int
    """Objects in the zone now."""
    total: int
    """Objects that have entered it, each counted once."""
    by_label: dict[str, int]
    """The part of `total` that was identified."""


class BaseEventSchema(BaseSchema):
    kind: EventKind
    track: int
    label: str | None
    """The label of the track's latest `identified` event."""
    zone: str | None
    """For `entered` and `exited`."""
    position_m: Vector | None
    size_m: Vector | None = None
    """The extent along the object's principal axes, longest first."""
    box_size_m: Vector | None = None
    """The size of its `oriented_box`: on a support, length, width and height."""


class EventOut(BaseEventSchema):
    number: int
    """Rises by one with each event of this camera, and is never used again."""
    camera: str
    time_s: CaptureTime
    frame: int


class Events(BaseSchema):
    events: list[EventOut] = Field(default=[])
    """Oldest first."""
    gap: bool = False
    """True when events before these are lost: past the retention limits, or cut off by a crash."""
    last_event: int = 0
    """The number to resume after."""


class ResultOut(Events):
    """What one frame showed."""

    type: Literal["result"] = "result"
    camera: str
    frame: int
    """The frame's number. Those that were dropped to keep up are skipped."""
    time_s: CaptureTime
    size: tuple[int, int]
    """The depth image's height and width."""
    reference: str
    """The axes of all positions: `camera`, or the name given to `rangesight calibrate`."""
    objects: list[TrackOut]
    zones: dict[str, ZoneOut]
    revision: int
    """Every object was named by this revision of the model or a later one."""
    assumed: Assumed

    @classmethod
    def from_scene(cls, scene: "Scene", camera: str, reference: str, masks: bool = False) -> Self:
        frame = scene.frame
        mask_shape = frame.shape if masks else None
        return cls.model_validate(
            {
                "camera": camera,
                "frame": frame.number,
                "time_s": frame.time_s,
                "size": frame.shape,
                "reference": reference,
                "objects": [TrackOut.from_object(tracked, mask_shape) for tracked in scene.objects],
                "zones": scene.zones,
                "revision": scene.revision,
                "assumed": frame.assumed,
            }
        )


class StatusOut(Events):
    """Sent on a stream in place of results while the camera gives none."""

    type: Literal["status"] = "status"
    camera: str
    state: CameraState
    problem: str | None


class Playback(BaseSchema):
    speed: PlaybackSpeed
    paused: bool
    """While true, the current frame repeats."""


class BufferStatus(BaseSchema):
    state: CameraState
    problem: str | None
    """What is wrong, while the camera is down."""
    frames: int
    """Frames that the camera has given."""
    dropped: int
    """Those of them that were skipped to keep up."""
    restarts: int
    fps: float
    """The camera's frames a second."""


class CameraStatus(BufferStatus):
    name: str
    source: str
    frame_age_s: float | None
    """How long ago the latest result's frame was captured."""
    delay_s: float | None
    """From capture to result, for the latest result."""
    reference: str
    """The axes of its positions, volume and zones."""
    has_empty_scene: bool
    last_event: int
    layout_etag: str
    """The `ETag` of its layout."""
    playback: Playback | None
    """Null unless the source is a recording."""
    detachable: bool
    """Whether it was attached through the API, rather than by the settings."""


class Cameras(BaseSchema):
    cameras: list[CameraStatus]


class DetectionLine(FrameReference):
    """A line of `detect --json`. Events and zones come with --track."""

    objects: list[SerializeAsAny[RecognitionOut]]
    events: list[BaseEventSchema] | None = make_optional_field()
    zones: dict[str, ZoneOut] | None = make_optional_field()
    revision: int
    assumed: Assumed

    @classmethod
    def from_recognitions(
        cls,
        recognitions: "list[Recognition]",
        frame: "Frame",
        revision: int,
        source: str,
        masks: bool,
    ) -> Self:
        return cls._from_fields(
            frame, source, vars(Detection.from_recognitions(recognitions, frame, revision, masks))
        )

    @classmethod
    def from_scene(cls, scene: "Scene", source: str, masks: bool) -> Self:
        fields = vars(ResultOut.from_scene(scene, source, "", masks)) | {"events": scene.events}
        return cls._from_fields(scene.frame, source, fields)

    @classmethod
    def _from_fields(cls, frame: "Frame", source: str, fields: dict[str, Any]) -> Self:
        reference = FrameReference(
            source=source, frame=frame.number, name=frame.name, time_s=frame.time_s
        )
        return cls.model_validate(fields | vars(reference))
