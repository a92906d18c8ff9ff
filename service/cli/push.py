"""`rangesight push`"""

import os
import signal
import sys
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from .options import SourceSpec, takes_source_options
from .output import print_status

if TYPE_CHECKING:
    from ...drivers.sources import SourceOptions


@takes_source_options
def command(
    source: SourceSpec,
    url: Annotated[str, Argument(metavar="URL", help="The service, as http://HOST:PORT.")],
    name: Annotated[str, Option(help="The camera that it serves as --camera NAME=push.")],
    compress: Annotated[
        bool, Option("--compress", help="Send lossless PNG: a third of the bytes, for more CPU.")
    ] = False,
    *,
    options: "SourceOptions",
) -> None:
    """Send a camera's frames to a service on another machine, until stopped.

    It survives outages of the camera, the network and the service. The token is RANGESIGHT_TOKEN.
    """
    from ...drivers import InputError
    from ..cameras.frame_buffer import open_frame_buffer
    from ..cameras.push_client import PushClient, build_frames_url
    from ..runtime.allocator import configure_allocator

    configure_allocator()  # Page faults would take over half of the CPU time of each frame.
    buffer = open_frame_buffer(source, options)
    if buffer.is_pushed:
        raise InputError("the SOURCE is a camera or a recording on this machine, not `push`")
    token = os.environ.get("RANGESIGHT_TOKEN", "").strip()
    client = PushClient(buffer, build_frames_url(url, name), token, compress, print_status)
    previous_handler = signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    buffer.start()
    try:
        client.run()
    finally:
        buffer.stop()
        signal.signal(signal.SIGTERM, previous_handler)
