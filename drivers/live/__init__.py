"""Live cameras. Importing this package loads no SDK: each driver runs in a child process."""

from .device import Device, DeviceInfo
from .device_config import DeviceConfig
from .discovery import DeviceReport, discover_cameras
from .reconnecting_camera import ReconnectingCamera
from .registry import DEVICES, register_camera, split_spec

__all__ = [
    "DEVICES",
    "Device",
    "DeviceConfig",
    "DeviceInfo",
    "DeviceReport",
    "ReconnectingCamera",
    "discover_cameras",
    "register_camera",
    "split_spec",
]
