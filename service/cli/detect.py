"""`rangesight detect`"""

from contextlib import ExitStack, closing
from itertools import count, islice
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Annotated

from typer import BadParameter, Option

from .options import Explain, Frames, Json, MaxRange, ModelPath, SourceSpecs, takes_source_options
from .output import escape_text, format_count, format_recognition, print_assumed, show_progress
from .output_paths import BOP_RESULTS, COCO_RESULTS, check_output_path
from .scene import EmptySource, LayoutFile, ObjectPoseFlag, PoseFile, Strictness, read_scene

if TYPE_CHECKING:
    from ...drivers.sources import SourceOptions
    from ...models.scene.tracking.zones import ZoneCount
    from ..cameras.schemas import DetectionLine


@takes_source_options
def command(
    model_path: ModelPath,
    specs: SourceSpecs,
    json: Json = False,
    out: Annotated[
        Path | None,
        Option(metavar="PATH", help="Draw the objects: to a directory, a .png or a video (.mp4)."),
    ] = None,
    coco: Annotated[
        Path | None, Option(metavar="FILE", help="Write masks and boxes as COCO results (JSON).")
    ] = None,
    bop: Annotated[
        Path | None, Option(metavar="FILE", help="Write object poses as BOP results (CSV).")
    ] = None,
    track: Annotated[
        bool, Option("--track", help="Follow objects from frame to frame, as a served camera does.")
    ] = False,
    masks: Annotated[bool, Option("--masks", help="Add each object's mask to the JSON.")] = False,
    explain: Explain = False,
    object_pose: ObjectPoseFlag = False,
    strictness: Strictness = None,
    max_range_m: MaxRange = None,
    pose: PoseFile = None,
    layout: LayoutFile = None,
    empty: EmptySource = None,
    frames: Frames = None,
    *,
    options: "SourceOptions",
) -> None:
    """Find, name and locate every object in each frame."""
    from ...drivers.sources import open_sources
    from ...models import Model
    from ...models.scene.follow import Follower
    from ..cameras.schemas import DetectionLine
    from ..rendering.annotation import draw_annotations
    from .image_writer import ImageWriter
    from .result_writer import ResultWriter

    if track and explain:
        raise BadParameter("--explain is about single frames, so it does not go with --track")
    if track and strictness is not None:
        raise BadParameter("--track uses the model's strictness: set it with `teach --strictness`")
    inputs = [model_path, *specs, pose, layout, empty]
    check_output_path("--coco", coco, COCO_RESULTS, inputs)
    check_output_path("--bop", bop, BOP_RESULTS, inputs)
    output_paths = [path.resolve() for path in (out, coco, bop) if path]
    if len(set(output_paths)) < len(output_paths):
        raise BadParameter("--out, --coco and --bop must name different files")
    results = ResultWriter(specs, options, needs_bop=bool(bop)) if coco or bop else None
    for path in filter(None, (coco, bop)):
        path.parent.mkdir(parents=True, exist_ok=True)
    object_pose = object_pose or bool(bop)
    sources = results.sources if results else open_sources(specs, options)
    settings, zones = read_scene(max_range_m, pose, layout, empty, options)
    reported_messages: set[str] = set()
    track_ids = count(1)
    with ExitStack() as stack:
        image_writer = out and stack.enter_context(ImageWriter("--out", out, inputs))
        with show_progress() as progress:
            model = stack.enter_context(Model.open(model_path, read_only=True, progress=progress))
        labels = [class_info.label for class_info in model.classes()]
        for spec, source in sources:
            pose_tracker = model.pose_estimator.create_tracker() if track and object_pose else None
            follower = Follower(model, settings, zones, track_ids, pose_tracker=pose_tracker)
            with closing(source.frames()) as stream:
                for frame in islice(stream, frames):
                    start_s = perf_counter()
                    if track:
                        scene = follower.step(frame)
                        recognitions = [
                            tracked_object.recognition for tracked_object in scene.objects
                        ]
                        tracks = [tracked_object.track for tracked_object in scene.objects]
                        line = DetectionLine.from_scene(scene, escape_text(spec), masks)
                    else:
                        recognitions = model.detect(
                            frame, settings, explain, object_pose, strictness
                        )
                        tracks = None
                        line = DetectionLine.from_recognitions(
                            recognitions, frame, model.revision, escape_text(spec), masks
                        )
                    if results:
                        results.add_frame(frame, recognitions, labels, perf_counter() - start_s)
                    if image_writer:
                        image_writer.write(
                            draw_annotations(frame, recognitions, tracks), frame.time_s
                        )
                    if not json:
                        print_assumed(frame.assumed, reported_messages)
                    text = line.model_dump_json() if json else _format_text(line, source.count == 1)
                    print(text, flush=True)
            if track and not json:
                for name, zone_count in follower.zones.get_counts().items():
                    print(_format_zone_count(name, zone_count))
    if results and coco:
        results.write_coco(coco)
    if results and bop:
        results.write_bop(bop)


def _format_zone_count(name: str, zone_count: "ZoneCount") -> str:
    labels = ", ".join(f"{label} {total}" for label, total in sorted(zone_count.by_label.items()))
    return f"zone {name}: {zone_count.total}" + (f" ({labels})" if labels else "")


def _format_text(line: "DetectionLine", is_only_frame: bool) -> str:
    from ..cameras.schemas import TrackOut

    location = (
        line.source if is_only_frame else f"{line.source} {escape_text(line.name) or line.frame}"
    )
    rows = [f"{location}: {format_count(len(line.objects), 'object')}"]
    for detected in line.objects:
        track_prefix = f"#{detected.track} " if isinstance(detected, TrackOut) else ""
        rows.append(
            f"  {list(detected.box)!s:20}  {track_prefix}{format_recognition(detected)}".replace(
                "\n", "\n  "
            )
        )
    for event in line.events or ():
        detail = event.label if event.kind == "identified" else event.zone
        rows.append(f"  #{event.track} {event.kind} {detail or ''}".rstrip())
    return "\n".join(rows)
