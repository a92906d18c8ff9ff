"""`rangesight record`"""

import os
from contextlib import closing, suppress
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from .options import Frames, SourceSpec, takes_source_options
from .output import format_count, print_assumed, print_status, show_progress
from .output_paths import NEW_FILE, check_output_path

if TYPE_CHECKING:
    from ...drivers.sources import SourceOptions


@takes_source_options
def command(
    source: SourceSpec,
    file: Annotated[Path, Argument(metavar="FILE", help="The recording to make, such as a.rsr.")],
    frames: Frames = None,
    seconds: Annotated[
        float | None, Option(min=0, metavar="S", help="Stop after S seconds of the source's time.")
    ] = None,
    *,
    options: "SourceOptions",
) -> None:
    """Save a source losslessly, with its calibration and times, until it ends or Ctrl-C."""
    from ...drivers.formats.rangesight import Writer
    from ...drivers.sources import DEFAULT_FPS, open_source

    check_output_path("FILE", file, NEW_FILE, [source])
    frame_source = open_source(source, options)
    expected_count = min(filter(None, (frame_source.count, frames)), default=0)
    written_count, reported_notes = 0, set()
    with closing(frame_source.frames()) as stream:
        first_frame = next(stream)  # A source that cannot start leaves no file behind.
        if frame_source.live and frames is None and seconds is None:
            print_status("recording; press Ctrl-C to stop")
        # Opening a device can take seconds, in which another process may have created the file.
        check_output_path("FILE", file, NEW_FILE)
        with file.open("wb") as output_file:
            writer = Writer(output_file)
            with show_progress() as progress, suppress(KeyboardInterrupt):
                for frame in islice(chain([first_frame], stream), frames):
                    elapsed_s = written_count / DEFAULT_FPS
                    if frame.time_s is not None and first_frame.time_s is not None:
                        elapsed_s = frame.time_s - first_frame.time_s
                    if written_count and seconds is not None and elapsed_s >= seconds:
                        break
                    print_assumed(frame.assumed, reported_notes)
                    writer.write(frame)
                    written_count += 1
                    progress("Recording", written_count, expected_count)
            os.fsync(output_file.fileno())
    print(f"{file}: {format_count(written_count, 'frame')}, {file.stat().st_size / 1e6:.1f} MB")
