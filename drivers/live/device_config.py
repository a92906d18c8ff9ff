"""The address part of a SOURCE: which camera, then its settings as a URL query."""

from pathlib import Path
from typing import ClassVar, Self
from urllib.parse import unquote

from pydantic import BaseModel, ConfigDict, ValidationError

from ..errors import InputError
from ..source_types import SourceOptions
from .watchdog import FRAME_TIMEOUT_S


class DeviceConfig(BaseModel):
    """The base class of each driver's `Settings`."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
    recording_suffixes: ClassVar[tuple[str, ...]] = ()

    camera: str = ""
    """A serial number, network address or recording; empty for the first camera found."""

    @classmethod
    def parse(cls, kind: str, address: str | None) -> Self:
        """Parse `CAMERA?NAME=VALUE&...`. An InputError names the invalid setting."""
        camera, _, query = (address or "").partition("?")
        pairs = (pair.partition("=") for pair in query.split("&") if pair)
        values = {name: unquote(value) for name, _, value in pairs}
        field_names = [name for name in cls.model_fields if name != "camera"]
        if unknown_names := values.keys() - set(field_names):
            raise InputError(
                f"{kind} has no setting {min(unknown_names)!r}; "
                f"it has {', '.join(field_names) or 'none'}"
            )
        try:
            settings = cls.model_validate({**values, "camera": camera})
        except ValidationError as error:
            first_error = error.errors()[0]
            field = "".join(f" {name}={first_error['input']}" for name in first_error["loc"])
            reason = first_error["msg"].removeprefix("Value error, ").removeprefix("Input ")
            raise InputError(f"{kind}{field}: {reason}") from None
        if settings.recording and not settings.recording.is_file():
            raise InputError(f"there is no recording {settings.recording} for {kind} to play")
        return settings

    @property
    def recording(self) -> Path | None:
        """The file that the SDK plays instead of a camera."""
        path = Path(self.camera)
        return path if path.suffix.lower() in self.recording_suffixes else None

    @property
    def frame_timeout_s(self) -> float:
        """The maximum interval between two frames."""
        return FRAME_TIMEOUT_S

    @property
    def allows_repeated_frames(self) -> bool:
        """Whether identical consecutive depth images are valid, rather than a frozen camera."""
        return self.recording is not None

    def merge_options(self, address: str, options: SourceOptions) -> str:
        """Return `address`, extended by any `options` that the child process must know."""
        return address
