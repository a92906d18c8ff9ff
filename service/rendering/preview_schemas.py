"""The JSON header of a preview message."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from ...drivers import Frame, ImageKind
from ...models import Recognition
from ..cameras.schemas import CameraStatus, ZoneOut
from ..schemas import Assumed, BaseSchema, RecognitionOut, make_optional_field
from .annotation import project_object_pose
from .preview_encoding import Polyline, compute_outlines, to_polyline

_DEPTH_SAMPLES_PER_SIDE = 32


class PreviewPose(BaseSchema):
    """A posed model, projected into the image."""

    axes: Polyline
    """The object's origin, then the tips of its x, y and z axes."""
    outlines: list[Polyline]
    """The silhouette of the whole model, including its occluded parts."""

    @classmethod
    def from_recognition(cls, frame: Frame, recognition: Recognition) -> Self | None:
        drawing = project_object_pose(frame, recognition)
        if drawing is None:
            return None
        outlines = [to_polyline(outline) for outline in drawing.outlines]
        return cls(axes=to_polyline(drawing.axes), outlines=outlines)


class PreviewObject(RecognitionOut):
    """An object as the console draws it."""

    track: int | None
    outlines: list[Polyline]
    distance_m: float | None
    """The median depth of its pixels."""
    projected_pose: PreviewPose | None = make_optional_field()

    @classmethod
    def from_frame(
        cls, frame: Frame, recognition: Recognition, track: int | None = None, mask: bool = False
    ) -> Self:
        """Build from a recognition in `frame`; `mask` adds its run-length encoded mask."""
        region = recognition.region
        step = 1 + max(region.mask.shape) // _DEPTH_SAMPLES_PER_SIDE
        depths_m = frame.depth_m[region.window][::step, ::step][region.mask[::step, ::step]]
        depths_m = depths_m[depths_m > 0]
        return cls.from_recognition(
            recognition,
            frame.shape if mask else None,
            track=track,
            outlines=compute_outlines(region),
            projected_pose=PreviewPose.from_recognition(frame, recognition),
            distance_m=round(float(np.median(depths_m)), 3) if len(depths_m) else None,
        )


class PreviewCalibration(BaseSchema):
    """The lens and depth scale that a frame was read with; null where they are not known."""

    fx: float | None = None
    fy: float | None = None
    cx: float | None = None
    cy: float | None = None
    depth_scale: float | None = None

    @classmethod
    def from_frame(cls, frame: Frame) -> Self:
        calibration = cls.model_validate(frame.lens) if frame.lens else cls()
        return calibration.model_copy(update={"depth_scale": frame.depth_scale})


class PreviewFrame(BaseSchema):
    """The frame that a preview's JPEG shows."""

    frame: int
    """The frame's number."""
    size: tuple[int, int]
    image_kind: ImageKind | None
    calibration: PreviewCalibration
    objects: list[PreviewObject]
    assumed: Assumed
    empty_reason: str | None = make_optional_field()
    """Why a posted frame has no objects."""

    @classmethod
    def from_frame(
        cls, frame: Frame, objects: list[PreviewObject], empty_reason: str | None = None
    ) -> Self:
        return cls(
            frame=frame.number,
            size=frame.shape,
            image_kind=frame.image_kind,
            calibration=PreviewCalibration.from_frame(frame),
            objects=objects,
            assumed=frame.assumed,
            empty_reason=empty_reason,
        )


class PreviewVolume(BaseSchema):
    """A zone or, if `name` is null, the working volume."""

    name: str | None
    lines: list[Polyline]
    count: ZoneOut | None


class LivePreview(BaseSchema):
    """A camera's status and, while it produces results, its newest frame."""

    status: CameraStatus
    still: PreviewFrame | None = None
    volumes: Sequence[PreviewVolume] = ()
