"""The parent process's interface to every driver."""

from collections.abc import Generator
from dataclasses import dataclass
from functools import partial
from importlib import import_module

from ..frame import Frame
from ..source_types import Source, SourceOptions
from . import usb
from .device_config import DeviceConfig
from .process import DriverProcess
from .watchdog import Watchdog


@dataclass(frozen=True)
class DeviceInfo:
    """A camera that its SDK enumerates."""

    address: str
    """The part after the colon of a SOURCE that selects this camera; may be empty."""
    model: str


@dataclass(frozen=True)
class Device:
    """A family of cameras that one driver module serves.

    The module defines:

    - `Settings`, a subclass of `DeviceConfig`;
    - `connect(settings, cleanup) -> Iterator[Frame]`, which opens the camera, pushes its release
      onto the `ExitStack` `cleanup` and returns its frames;
    - `attached(settings) -> Iterator[DeviceInfo]`;
    - optionally `diagnose_host(usb_devices) -> Iterator[str]`, the host's configuration errors.

    `connect` and `attached` may block or crash, as they run only in a child process.
    """

    kind: str
    module: str
    """The absolute import name of the driver."""
    title: str
    usb_ids: tuple[str, ...] = ()
    """Glob patterns of vendor:product, to detect a connected camera that cannot be opened."""
    first_frame_timeout_s: float = 5.0
    """The maximum time from opening the camera to its first frame."""
    is_network: bool = False
    """Whether enumerating cameras joins a network, and so happens only on explicit request."""

    def parse_config(self, address: str | None) -> DeviceConfig:
        """Validate an address such as `10.0.0.2?integration_ms=3`, without loading the SDK."""
        return import_module(self.module).Settings.parse(self.kind, address)

    def open_source(self, address: str, options: SourceOptions) -> Source:
        """Return a source whose frames end with UnavailableError at the camera's first failure."""
        address = self.resolve_address(address, options)
        return Source(self.kind, partial(self.stream, address), live=True, options=options)

    def resolve_address(self, address: str, options: SourceOptions) -> str:
        """Return the validated `address`, with the `options` that the driver itself applies."""
        return self.parse_config(address).merge_options(address, options)

    def start_process(self, address: str | None) -> DriverProcess:
        """Start streaming in a child process. Read it through a `Watchdog`."""
        return DriverProcess("stream", self.kind, self.module, address or "")

    def create_watchdog(self, address: str | None) -> Watchdog:
        config = self.parse_config(address)
        return Watchdog(
            max(self.first_frame_timeout_s, config.frame_timeout_s),
            config.frame_timeout_s,
            config.allows_repeated_frames,
            self.list_access_errors,
        )

    def stream(self, address: str | None = None) -> Generator[Frame, None, None]:
        """Yield frames until closed. Any camera failure raises UnavailableError."""
        watchdog = self.create_watchdog(address)
        with self.start_process(address) as process:
            yield from watchdog.read_frames(process)

    def find(self, address: str | None = None) -> list[DeviceInfo]:
        """List the attached cameras. A missing SDK raises UnavailableError with install steps."""
        self.parse_config(address)
        with DriverProcess("find", self.kind, self.module, address or "") as process:
            return [DeviceInfo(**item) for item in process.receive_all() if isinstance(item, dict)]

    def list_usb_devices(self) -> list[usb.UsbDevice]:
        return usb.list_usb_devices(self.usb_ids)

    def list_access_errors(self) -> list[str]:
        """Return why this user cannot open the connected USB cameras, each with its fix."""
        usb_devices = self.list_usb_devices()
        errors = [error for device in usb_devices if (error := device.check_usb_access())]
        if usb_devices and (diagnose := getattr(import_module(self.module), "diagnose_host", None)):
            errors += diagnose(usb_devices)
        return errors
