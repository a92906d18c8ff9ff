"""`rangesight devices`"""

from dataclasses import asdict
from json import dumps
from typing import TYPE_CHECKING, Annotated

import typer

from .options import Json

if TYPE_CHECKING:
    from ...drivers.live import DeviceReport


def command(
    sources: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[DEVICE]...",
            help="Query only these, such as swissranger:10.0.0.2 or 'k4a?library=PATH'.",
        ),
    ] = None,
    json: Json = False,
) -> None:
    """List the attached cameras, and explain missing libraries and permissions."""
    from ...drivers.live import discover_cameras

    for report in discover_cameras(sources or ()):
        print(dumps(asdict(report)) if json else _format_report(report))


def _format_report(report: "DeviceReport") -> str:
    lines = [f"{camera.source}  {camera.model}" for camera in report.cameras]
    if not lines and report.on_usb:
        lines.append("plugged in, but the driver cannot open it")
    lines += report.problems
    return "\n  ".join([f"{report.device} ({report.title})", *(lines or ["none attached"])])
