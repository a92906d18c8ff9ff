"""USB devices as Linux's sysfs lists them, to explain why an SDK cannot open one."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

SYSFS = Path("/sys/bus/usb/devices")
DEV = Path("/dev")
_RULES_FILE = "/etc/udev/rules.d/60-rangesight.rules"


@dataclass(frozen=True)
class UsbDevice:
    vendor: str
    product: str
    node: Path
    video_nodes: tuple[Path, ...] = ()
    """The Video4Linux nodes that the kernel created for its interfaces."""

    def matches(self, patterns: Sequence[str]) -> bool:
        return any(fnmatch(f"{self.vendor}:{self.product}", pattern) for pattern in patterns)

    def check_usb_access(self) -> str | None:
        """Return why this user cannot open the USB node, with the fix; None if they can."""
        match = f'SUBSYSTEM=="usb", ATTR{{idVendor}}=="{self.vendor}"'
        return _check_node(self.node, match, "plugdev", major=189)

    def check_video_access(self) -> str | None:
        """Return why this user cannot open a Video4Linux node, with the fix; None if they can."""
        match = f'SUBSYSTEM=="video4linux", ATTRS{{idVendor}}=="{self.vendor}"'
        errors = (_check_node(node, match, "video", major=81) for node in self.video_nodes)
        return next(filter(None, errors), None)


def list_usb_devices(patterns: Sequence[str]) -> list[UsbDevice]:
    """Return the devices whose vendor:product matches a glob pattern; none on other systems."""
    devices: list[UsbDevice] = []
    for directory in sorted(path.parent for path in SYSFS.glob("*/idVendor")):
        with suppress(OSError):  # Unplugged during the scan.
            devices.append(_read_device(directory))
    return [device for device in devices if device.matches(patterns)]


def _read_device(directory: Path) -> UsbDevice:
    vendor, product, bus_number, device_number = (
        (directory / name).read_text().strip()
        for name in ("idVendor", "idProduct", "busnum", "devnum")
    )
    node = DEV / "bus/usb" / bus_number.zfill(3) / device_number.zfill(3)
    video_nodes = sorted(DEV / path.name for path in directory.glob("*:*/video4linux/video*"))
    return UsbDevice(vendor, product, node, tuple(video_nodes))


def _check_node(node: Path, udev_match: str, group: str, major: int) -> str | None:
    if not node.exists():
        return f"{node} is missing: in a container, mount it and allow the devices 'c {major}:* rw'"
    if os.access(node, os.R_OK | os.W_OK):
        return None
    return (
        f'no permission for {node}: put {udev_match}, MODE="0660", GROUP="{group}" '
        f"in {_RULES_FILE}, join the group {group} and replug the camera"
    )
