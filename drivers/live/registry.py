"""The kinds of camera that a SOURCE can name."""

import re
from collections.abc import Sequence
from importlib import import_module

from ..errors import InputError
from .device import Device

_RESERVED_KINDS = ("sim", "push")
_DRIVER_ATTRIBUTES = ("Settings", "connect", "attached")

DEVICES: dict[str, Device] = {
    device.kind: device
    for device in (
        Device(
            "swissranger",
            f"{__package__}.swissranger",
            "SwissRanger SR4000",
            ("1ad2:0075",),
            first_frame_timeout_s=1.5,
        ),
        Device(
            "realsense",
            f"{__package__}.realsense",
            "RealSense",
            ("8086:0aa[35]", "8086:0ad?", "8086:0af?", "8086:0b[0-6]?"),
        ),
        Device("kinect", f"{__package__}.kinect", "Kinect v1", ("045e:02ae", "045e:02bf")),
        Device("openni", f"{__package__}.openni", "Xtion, Carmine, Astra", ("1d27:*", "2bc5:04??")),
        Device(
            "k4a", f"{__package__}.k4a", "Azure Kinect, Femto", ("045e:097[cd]", "2bc5:066[9b]")
        ),
        Device("ros2", f"{__package__}.ros2", "ROS 2 topics", is_network=True),
    )
}


def register_camera(
    kind: str,
    module: str,
    *,
    title: str | None = None,
    usb_ids: Sequence[str] = (),
    first_frame_timeout_s: float = 5.0,
) -> None:
    """Make `kind[:CAMERA][?SETTINGS]` a SOURCE, served by the driver module named `module`.

    The driver runs in a child process, which imports it by that name with this process's
    `sys.path`. See `Device` for the module's interface and the other parameters.
    """
    # One letter would be ambiguous with a Windows drive.
    if not re.fullmatch(r"[a-z][a-z0-9_-]+", kind):
        raise InputError(f"kind is {kind!r}; expected two or more lower-case letters or digits")
    if kind in _RESERVED_KINDS or (kind in DEVICES and DEVICES[kind].module != module):
        raise InputError(f"the camera kind {kind!r} is already registered")
    if module == "__main__":
        raise InputError("module is '__main__'; expected a name that a child process can import")
    driver = import_module(module)
    if missing := [name for name in _DRIVER_ATTRIBUTES if not hasattr(driver, name)]:
        raise InputError(f"the driver module {module!r} does not define {', '.join(missing)}")
    DEVICES[kind] = Device(kind, module, title or kind, tuple(usb_ids), first_frame_timeout_s)


def split_spec(spec: str) -> tuple[str, str]:
    """Split `kind`, `kind:ADDRESS` or `kind?SETTINGS` into the kind and its address."""
    kind = spec.partition(":")[0].partition("?")[0]
    return kind, spec.removeprefix(kind).removeprefix(":")


def get_device(kind: str) -> Device:
    if kind not in DEVICES:
        raise InputError(f"{kind!r} is not a device; the devices are {', '.join(DEVICES)}")
    return DEVICES[kind]
