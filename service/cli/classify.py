"""`rangesight classify`"""

from contextlib import closing
from itertools import islice
from typing import TYPE_CHECKING

from typer import Exit

from .options import Explain, Frames, Json, MaxRange, ModelPath, SourceSpecs, takes_source_options
from .output import escape_text, format_recognition, print_assumed, print_status, show_progress
from .scene import ObjectPoseFlag, Strictness

if TYPE_CHECKING:
    from ...drivers.sources import SourceOptions


@takes_source_options
def command(
    model_path: ModelPath,
    specs: SourceSpecs,
    json: Json = False,
    explain: Explain = False,
    object_pose: ObjectPoseFlag = False,
    strictness: Strictness = None,
    max_range_m: MaxRange = None,
    frames: Frames = None,
    *,
    options: "SourceOptions",
) -> None:
    """Name one object in each frame.

    It is the one in the frame's mask if it has one, else the most salient. A frame that shows
    nothing is reported and skipped, and the exit status is then 1.
    """
    from ...drivers import InputError
    from ...drivers.sources import open_sources
    from ...models import Model
    from ...models.results import validate_strictness
    from ..schemas import ClassificationLine

    if strictness is not None:
        validate_strictness(strictness)
    sources = open_sources(specs, options)
    with show_progress() as progress:
        model = Model.open(model_path, read_only=True, progress=progress)
    reported_messages: set[str] = set()
    has_failed = False
    with model:
        for spec, source in sources:
            with closing(source.frames()) as stream:
                for frame in islice(stream, frames):
                    location = spec if source.count == 1 else f"{spec} {frame.name or frame.number}"
                    try:
                        recognition = model.classify(
                            frame, explain, max_range_m, object_pose, strictness=strictness
                        )
                    except InputError as error:
                        print_status(f"error: {location}: {error}")
                        has_failed = True
                        continue
                    line = ClassificationLine.from_recognition(
                        recognition,
                        assumed=frame.assumed,
                        source=escape_text(spec),
                        frame=frame.number,
                        name=frame.name,
                        time_s=frame.time_s,
                    )
                    if json:
                        print(line.model_dump_json(), flush=True)
                    else:
                        print_assumed(frame.assumed, reported_messages)
                        print(f"{location}: {format_recognition(line)}", flush=True)
    if has_failed:
        raise Exit(1)
