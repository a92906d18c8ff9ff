"""The settings of a camera, and of the retention of its events."""

import hashlib
import re
from dataclasses import fields
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from ...drivers import ImageKind
from ...drivers.sources import SourceOptions
from ...models.scene.geometry import Volume
from .schemas import PlaybackSpeed

MAX_ZONE_COUNT = 64
_SECONDS_PER_DAY = 86_400


def _validate_camera_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,47}", name):
        raise ValueError("a camera's name is up to 48 letters, digits, dots, dashes or underscores")
    return name


def _validate_zone_name(name: str) -> str:
    if not (0 < len(name) <= 64 and name.isprintable() and name == name.strip()):
        raise ValueError(
            "a zone's name is one line of 1 to 64 characters, without leading or trailing spaces"
        )
    return name


CameraName = Annotated[str, AfterValidator(_validate_camera_name)]
ZoneName = Annotated[str, AfterValidator(_validate_zone_name)]


class _StrictModel(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )


class Layout(_StrictModel):
    """Boxes in metres, along the axes of the camera's pose, or its own where it has none."""

    volume: Volume | None = None
    """Only points inside it are segmented."""
    zones: dict[ZoneName, Volume] = Field(default={}, max_length=MAX_ZONE_COUNT)
    """The volumes in which objects are counted, by name."""

    def compute_etag(self) -> str:
        """Return a strong HTTP entity tag that does not depend on the order of the zones."""
        content = repr((self.volume, sorted(self.zones.items())))
        return f'"{hashlib.sha256(content.encode()).hexdigest()[:16]}"'


class CameraSettings(Layout):
    source: str = Field(min_length=1)
    """A device, a recording to loop, `sim`, or `push`."""
    pose: Path | None = None
    """The file that `rangesight calibrate` wrote."""
    max_range_m: float | None = Field(default=None, gt=0)
    speed: PlaybackSpeed = 1.0
    depth_scale: float | None = Field(default=None, gt=0)
    depth_encoding: str | None = None
    depth_topic: str | None = None
    image_topic: str | None = None
    image_kind: ImageKind | None = None
    fx: float | None = None
    fy: float | None = None
    cx: float | None = None
    cy: float | None = None

    @property
    def layout(self) -> Layout:
        return Layout(volume=self.volume, zones=self.zones)

    @property
    def source_options(self) -> SourceOptions:
        names = {field.name for field in fields(SourceOptions)}
        return SourceOptions(**self.model_dump(include=names))


class HistorySettings(_StrictModel):
    """The retention of each camera's events. Past either limit, the oldest are deleted."""

    days: float = Field(default=30, gt=0)
    size_mb: float = Field(default=500, ge=1)

    @property
    def max_age_s(self) -> float:
        return self.days * _SECONDS_PER_DAY

    @property
    def max_size_bytes(self) -> float:
        return self.size_mb * 2**20
