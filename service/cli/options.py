"""Arguments and options that several commands take."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

SOURCE_HELP = "A file, a directory of frames, or a device such as sim or realsense:SERIAL."

ModelPath = Annotated[Path, Argument(metavar="MODEL", help="The model file.")]
SourceSpec = Annotated[str, Argument(metavar="SOURCE", help=SOURCE_HELP)]
SourceSpecs = Annotated[list[str], Argument(metavar="SOURCE...", help=SOURCE_HELP)]
Json = Annotated[bool, Option("--json", help="Print JSON, one object a line.")]
Explain = Annotated[
    bool, Option("--explain", help="Add each channel's vote and the nearest taught examples.")
]
Frames = Annotated[int | None, Option(min=1, metavar="N", help="Stop a source after N frames.")]
Channels = Annotated[
    str | None, Option(metavar="A,B", help="Channel names, or `paper`, which needs no network.")
]
Fusion = Annotated[str | None, Option(metavar="NAME", help="How the channels' scores are joined.")]
MaxRange = Annotated[
    float | None, Option("--max-range", metavar="METRES", min=0.01, help="Ignore what is farther.")
]

_SOURCE_FLAGS = {
    "depth_scale": (float, "Metres per unit of integer depth, where the source does not say."),
    "depth_encoding": (str, "For depth images: sun-rgbd, kinect-disparity, radial or linear."),
    "depth_topic": (str, "The depth topic of a ROS recording."),
    "image_topic": (str, "The image topic of a ROS recording."),
    "fx": (float, "Focal length in depth pixels."),
    "fy": (float, "Vertical focal length, if it differs."),
    "cx": (float, "Principal point: its column."),
    "cy": (float, "Principal point: its row."),
    "image_kind": (str, "What the images are: colour, grey or amplitude."),
}


def takes_source_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command a flag per field of SourceOptions, and pass it the whole as `options`."""

    @functools.wraps(command)
    def run_with_options(**values: Any) -> None:
        from ...drivers.sources import SourceOptions

        options = SourceOptions(**{name: values.pop(name) for name in _SOURCE_FLAGS})
        command(**values, options=options)

    parameters = [p for p in inspect.signature(command).parameters.values() if p.name != "options"]
    parameters += [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[value_type | None, Option(help=help_text)],
        )
        for name, (value_type, help_text) in _SOURCE_FLAGS.items()
    ]
    vars(run_with_options)["__signature__"] = inspect.Signature(parameters)
    run_with_options.__annotations__ = {p.name: p.annotation for p in parameters}
    return run_with_options
