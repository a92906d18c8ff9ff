"""Sources of frames: cameras, files and the simulator.

Each name is imported when it is first used, so a program loads only the libraries that it needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from . import message, sim
    from .calibration.registration import ImageCameraCalibration, register_image
    from .datasets.annotated_dataset import open_annotated_dataset
    from .datasets.annotations import AnnotatedDataset
    from .datasets.labelled_dataset import scan_dataset
    from .errors import InputError, NotFoundError, TooLargeError, UnavailableError
    from .formats import register_format
    from .formats.rangesight import Writer
    from .frame import Box, Frame, ImageKind
    from .lens import Lens
    from .live import (
        DeviceConfig,
        DeviceInfo,
        ReconnectingCamera,
        discover_cameras,
        register_camera,
    )
    from .source_types import Source, SourceOptions
    from .sources import open_source

__all__ = [
    "AnnotatedDataset",
    "Box",
    "DeviceConfig",
    "DeviceInfo",
    "Frame",
    "ImageCameraCalibration",
    "ImageKind",
    "InputError",
    "Lens",
    "NotFoundError",
    "ReconnectingCamera",
    "Source",
    "SourceOptions",
    "TooLargeError",
    "UnavailableError",
    "Writer",
    "discover_cameras",
    "message",
    "open_annotated_dataset",
    "open_source",
    "register_camera",
    "register_format",
    "register_image",
    "scan_dataset",
    "sim",
]

_NAMES_BY_MODULE = {
    "calibration.registration": ("ImageCameraCalibration", "register_image"),
    "datasets.annotated_dataset": ("open_annotated_dataset",),
    "datasets.annotations": ("AnnotatedDataset",),
    "datasets.labelled_dataset": ("scan_dataset",),
    "errors": ("InputError", "NotFoundError", "TooLargeError", "UnavailableError"),
    "formats": ("register_format",),
    "formats.rangesight": ("Writer",),
    "frame": ("Box", "Frame", "ImageKind"),
    "lens": ("Lens",),
    "live": (
        "DeviceConfig",
        "DeviceInfo",
        "ReconnectingCamera",
        "discover_cameras",
        "register_camera",
    ),
    "source_types": ("Source", "SourceOptions"),
    "sources": ("open_source",),
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(import_module(f".{module}", __name__), name)
    return import_module(f".{name}", __name__)


def __dir__() -> list[str]:
    return __all__
