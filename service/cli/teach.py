"""`rangesight teach`"""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from datetime import datetime
from itertools import islice
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Option

from .options import Channels, Frames, Fusion, MaxRange, ModelPath, takes_source_options
from .output import format_count, print_assumed, print_model_summary, print_status, show_progress

if TYPE_CHECKING:
    from ...drivers import Frame
    from ...drivers.sources import Source, SourceOptions
    from ...models import Lesson
    from ...models.exchange.teaching_set import TeachingSet
    from ...models.storage.example_repository import TeachResult

_STILL_SOURCE_KINDS = ("images", "pcd")


@takes_source_options
def command(
    model_path: ModelPath,
    spec: Annotated[
        str | None,
        Argument(
            metavar="DATASET|SOURCE",
            help="A directory with one subdirectory a class, a BOP split, a COCO file or its "
            "directory, or exported examples. With --label, any source.",
        ),
    ] = None,
    label: Annotated[
        str | None, Option(metavar="NAME", help="The class that all of SOURCE shows.")
    ] = None,
    group: Annotated[
        str | None, Option(metavar="NAME", help="With --label: the instance or recording.")
    ] = None,
    mesh: Annotated[
        Path | None,
        Option(metavar="FILE", help="With --label: teach from an STL, PLY, OBJ or glTF file."),
    ] = None,
    mesh_units: Annotated[
        str | None, Option(metavar="UNIT", help="Of --mesh: m, cm, mm or in. glTF is in metres.")
    ] = None,
    channels: Channels = None,
    fusion: Fusion = None,
    strictness: Annotated[
        float | None,
        Option(metavar="S", help="Store it. Between 0 and 1; higher answers unknown more often."),
    ] = None,
    max_range_m: MaxRange = None,
    seconds: Annotated[
        float, Option(min=0.1, metavar="S", help="How long to watch a camera.")
    ] = 10,
    frames: Frames = None,
    *,
    options: "SourceOptions",
) -> None:
    """Create a model, or teach it more. `undo` reverts one run.

    Image files are all taught; from a recording or a camera, only views that differ. With
    --channels or --fusion, an existing model is rebuilt from its examples.
    """
    from ...drivers.sources import open_source
    from ...models import Model
    from ...models.exchange.directories import open_teaching_set
    from ...models.exchange.teaching_set import TeachingSet
    from ...models.results import validate_strictness

    if strictness is not None:
        validate_strictness(strictness)
    if mesh is not None:
        if label is None or spec is not None or group or frames:
            raise BadParameter("--mesh takes --label, and no SOURCE, --group or --frames")
        _teach_mesh(model_path, label, mesh, mesh_units, channels, fusion, strictness)
        return
    if mesh_units is not None:
        raise BadParameter("--mesh-units goes with --mesh")
    if spec is None and (label or not (channels or fusion or strictness)):
        raise BadParameter("give a DATASET, or a SOURCE with --label")
    if label is None and (group or frames):
        raise BadParameter("--group and --frames go with --label")

    if spec is None:
        teaching_set = TeachingSet(())
    elif label is None:
        teaching_set = open_teaching_set(spec, options, max_range_m)
    else:
        source = open_source(spec, options)
        teaching_set = _read_source(source, spec, label, group, max_range_m, seconds, frames)
    settings = {} if model_path.exists() else teaching_set.settings
    if strictness is not None:
        settings = {**settings, "strictness": strictness}
    if not channels and "channels" in settings:
        channels, fusion = (
            str(settings["channels"]),
            fusion or str(settings.get("fusion", "")) or None,
        )
    lessons = _prepare_lessons(teaching_set.lessons, max_range_m)
    with (
        show_progress() as progress,
        Model.open(
            model_path,
            channels,
            fusion,
            create=spec is not None,
            progress=progress,
            keep_empty=False,
        ) as model,
    ):
        results = replace(teaching_set, lessons=lessons, settings=settings).teach(model)
    for note in teaching_set.notes:
        print_status(note)
    if spec is not None:
        _print_results(results)
    print_model_summary(model)


def _teach_mesh(
    model_path: Path,
    label: str,
    path: Path,
    units: str | None,
    channels: str | None,
    fusion: str | None,
    strictness: float | None,
) -> None:
    from ...models import Model
    from ...models.mesh.loading import load_mesh

    mesh = load_mesh(path, units)
    with (
        show_progress() as progress,
        Model.open(
            model_path, channels, fusion, create=True, progress=progress, keep_empty=False
        ) as model,
        model.record_change("teach_mesh", refit=True),
    ):
        results = model.teach_mesh(label, mesh)
        if strictness is not None:
            model.set_strictness(strictness)
    size = " x ".join(f"{1000 * side_m:.0f}" for side_m in mesh.bounds_m[1] - mesh.bounds_m[0])
    print(f"Taught {format_count(len(results), 'rendered view')} of a {size} mm mesh.")
    print_model_summary(model)


def _read_source(
    source: "Source",
    spec: str,
    label: str,
    group: str | None,
    max_range_m: float | None,
    duration_s: float,
    frame_limit: int | None,
) -> "TeachingSet":
    """Return every still of `source`, which a person chose, or the keyframes of a video."""
    from ...drivers import InputError
    from ...models import Lesson
    from ...models.exchange.teaching_set import TeachingSet
    from ...models.scene.tracking.keyframes import select_keyframes
    from ...models.storage.example_repository import normalise_label

    label = normalise_label(label)
    if not source.live and (source.count == 1 or source.kind in _STILL_SOURCE_KINDS):
        stills = islice(source.frames(), frame_limit)
        lessons = (Lesson(label, frame, group=group) for frame in stills)
        return TeachingSet(lessons, frame_limit or source.count)
    group = group or (f"{datetime.now():%Y-%m-%d %H:%M:%S}" if source.live else Path(spec).name)

    def generate_lessons() -> Iterator[Lesson]:
        has_keyframe = False
        with closing(source.frames()) as all_frames:
            frames = islice(all_frames, frame_limit)
            if source.live:
                print_status(f"Turn the {label} in front of the camera for {duration_s:g} s.")
                frames = _limit_duration(frames, duration_s)
            for frame, region in select_keyframes(frames, max_range_m):
                has_keyframe = True
                yield Lesson(label, frame, region, group, source.kind if source.live else None)
        if not has_keyframe:
            raise InputError(f"no object was seen, so there is no {label} to teach")

    return TeachingSet(generate_lessons())


def _limit_duration(frames: "Iterator[Frame]", duration_s: float) -> "Iterator[Frame]":
    """Stop `duration_s` after the first frame, since a camera may be slow to start."""
    end_s = None
    for frame in frames:
        end_s = end_s or monotonic() + duration_s
        yield frame
        if monotonic() > end_s:
            return


def _prepare_lessons(lessons: "Iterable[Lesson]", max_range_m: float | None) -> "Iterator[Lesson]":
    """Print each frame's assumptions, and find its object within `max_range_m` if that is set."""
    from ...drivers import InputError
    from ...models.attention import attend

    reported_messages: set[str] = set()
    for lesson in lessons:
        print_assumed(lesson.frame.assumed, reported_messages)
        if max_range_m and lesson.region is None:
            try:
                lesson = lesson._replace(region=attend(lesson.frame, max_range_m))
            except InputError as error:
                raise InputError(f"{lesson.frame.name}: {error}") from None
        yield lesson


def _print_results(results: "list[TeachResult]") -> None:
    added_count = sum(result.added for result in results)
    moved_counts = Counter(result.moved_from for result in results if result.moved_from)
    updated_count = sum(result.updated and not result.moved_from for result in results)
    known_count = len(results) - added_count - moved_counts.total() - updated_count
    known = f" ({known_count:,} known already)" if known_count else ""
    print(f"Taught {format_count(added_count, 'example')}{known}.")
    for label, count in moved_counts.items():
        print(f"Moved {format_count(count, 'example')} from {label}. `undo` reverts this run.")
    if updated_count:
        examples = format_count(updated_count, "example")
        print(f"Corrected the group, image kind, lens or pose of {examples}.")
