"""Enumerate the attached cameras of every driver."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from ..errors import InputError
from .device import Device
from .registry import DEVICES, get_device, split_spec


@dataclass(frozen=True)
class DiscoveredCamera:
    source: str
    """A SOURCE that selects this camera."""
    model: str


@dataclass(frozen=True)
class DeviceReport:
    """The cameras that one driver enumerates, and why it may not enumerate others."""

    device: str
    title: str
    cameras: list[DiscoveredCamera]
    on_usb: bool
    """Whether the operating system lists a USB device of this family."""
    problems: list[str]


def discover_cameras(specs: Sequence[str] = ()) -> list[DeviceReport]:
    """Query the drivers that `specs` name, in parallel; by default all that use no network.

    Blocks while each SDK loads in a child process. An invalid spec raises InputError.
    """
    specs = specs or [kind for kind, device in DEVICES.items() if not device.is_network]
    queries = [(get_device(kind), address) for kind, address in map(split_spec, specs)]
    for device, address in queries:
        device.parse_config(address)
    with ThreadPoolExecutor(len(queries)) as pool:
        return list(pool.map(lambda query: _build_report(*query), queries))


def _build_report(device: Device, address: str) -> DeviceReport:
    cameras, problems = [], device.list_access_errors()
    try:
        cameras = [
            DiscoveredCamera(f"{device.kind}:{info.address}".removesuffix(":"), info.model)
            for info in device.find(address)
        ]
    except InputError as error:
        problems.insert(0, str(error))
    on_usb = bool(device.list_usb_devices())
    return DeviceReport(device.kind, device.title, cameras, on_usb, problems)
