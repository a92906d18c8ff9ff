"""`rangesight replay`"""

from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import BadParameter, Exit, Option

from .options import Frames, MaxRange, ModelPath, SourceSpec, takes_source_options
from .output import escape_text, format_count, print_assumed, show_progress
from .output_paths import REPLAY, check_output_path
from .scene import EmptySource, LayoutFile, ObjectPoseFlag, PoseFile, read_scene

if TYPE_CHECKING:
    from ...drivers.sources import SourceOptions
    from .replay_comparison import Difference
    from .replay_file import Replay

_MAX_PRINTED_COUNT = 40


@takes_source_options
def command(
    model_path: ModelPath,
    spec: SourceSpec,
    save: Annotated[
        Path | None, Option(metavar="FILE", help="Write the results, as expectations.")
    ] = None,
    expect: Annotated[
        Path | None, Option(metavar="FILE", help="Compare with saved expectations.")
    ] = None,
    max_range_m: MaxRange = None,
    pose: PoseFile = None,
    layout: LayoutFile = None,
    empty: EmptySource = None,
    frames: Frames = None,
    object_pose: ObjectPoseFlag = False,
    *,
    options: "SourceOptions",
) -> None:
    """Run every frame of a recording as a served camera would, to test a model in CI.

    With --expect, differing objects, labels, positions, poses or events are listed, and the exit
    status is 1. The tolerances are at the top of the file, where you can change them.
    """
    from ...drivers import InputError
    from ...drivers.sources import open_source
    from ...models import Model
    from ...models.scene.follow import Follower
    from .replay_comparison import compare_replays
    from .replay_file import RecordedFrame, Replay, Tolerances

    if not (save or expect):
        raise BadParameter(
            "give --save FILE to record expectations, or --expect FILE to check them"
        )
    if save:
        check_output_path("--save", save, REPLAY, [model_path, spec, pose, layout, empty])
    source = open_source(spec, options)
    if source.live:
        raise InputError(f"{spec} is live and never repeats: `rangesight record` it first")
    expected = expect and Replay.load(expect)
    has_poses = object_pose or bool(expected and expected.has_poses)
    settings, zones = read_scene(max_range_m, pose, layout, empty, options)
    recorded: list[RecordedFrame] = []
    reported_assumptions: set[str] = set()
    with (
        show_progress() as progress,
        Model.open(model_path, read_only=True, progress=progress) as model,
        closing(source.frames()) as stream,
    ):
        pose_tracker = model.pose_estimator.create_tracker() if has_poses else None
        follower = Follower(model, settings, zones, pose_tracker=pose_tracker)
        for frame in islice(stream, frames):
            print_assumed(frame.assumed, reported_assumptions)
            recorded.append(RecordedFrame.from_scene(follower.step(frame)))
            progress("Replaying", len(recorded), frames or source.count or 0)
    if not recorded:
        raise InputError(f"{spec} has no frames")
    actual = Replay(
        reference=settings.pose.name if settings.pose else "camera",
        tolerances=expected.tolerances if expected else Tolerances(),
        has_poses=has_poses,
        frames=recorded,
    )
    if save:
        save.parent.mkdir(parents=True, exist_ok=True)
        actual.save(save)
        print(f"Saved {_format_summary(actual)} to {escape_text(str(save))}.")
    if expected and (differences := compare_replays(expected, actual)):
        print(f"{format_count(len(differences), 'difference')} from {escape_text(str(expect))}:")
        print(
            "\n".join(_format_difference(item, actual) for item in differences[:_MAX_PRINTED_COUNT])
        )
        if (omitted_count := len(differences) - _MAX_PRINTED_COUNT) > 0:
            print(f"  and {omitted_count:,} more")
        print("If the change is intended, run again with --save in place of --expect.")
        raise Exit(1)
    if expected:
        print(f"As expected: {_format_summary(actual)}.")


def _format_summary(replay: "Replay") -> str:
    tracks = {item.track for frame in replay.frames for item in frame.objects}
    event_count = sum(len(frame.events) for frame in replay.frames)
    counts = (len(replay.frames), "frame"), (len(tracks), "track"), (event_count, "event")
    return ", ".join(format_count(*count) for count in counts)


def _format_difference(difference: "Difference", replay: "Replay") -> str:
    first, last = difference.first_frame, difference.last_frame
    frames = f"frame {first}" if first == last else f"frames {first}-{last}"
    name = replay.frames[first].name
    return f"  {frames}{f' ({name})' if name else ''}: {difference.text}"
