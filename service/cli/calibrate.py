"""`rangesight calibrate`: fit the camera's pose from point pairs."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from .options import Json
from .output_paths import POSE, check_output_path


def command(
    pairs: Annotated[
        Path,
        Argument(
            help="A table with one point a line: top_point_m from `detect --json`, then yours."
        ),
    ],
    output: Annotated[
        Path | None, Option("--output", "-o", help="Write the pose here, for a camera's settings.")
    ] = None,
    name: Annotated[str, Option(help="What results will call your frame.")] = "world",
    units: Annotated[
        str | None, Option(help="Of your points: m, cm, mm or in.", show_default="as headed, or m")
    ] = None,
    camera_units: Annotated[
        str | None, Option(help="Of the camera's points.", show_default="as headed, or m")
    ] = None,
    max_residual_m: Annotated[float, Option(help="Refuse a fit that is worse than this.")] = 0.02,
    json: Json = False,
) -> None:
    """Fit the camera's pose in your own frame from point pairs, and print the residual."""
    from json import dumps

    from ...drivers import InputError
    from ...models.scene.localisation.calibration import fit_pose
    from ...models.scene.localisation.correspondences import read_correspondences

    check_output_path("--output", output, POSE, [pairs])
    table = read_correspondences(pairs, units, camera_units)
    fit = fit_pose(table.points_m, name)
    worst_index = fit.errors_m.argmax()
    summary = (
        f"residual {fit.residual_m * 1000:.1f} mm over {len(table.lines)} pairs; "
        f"the worst is line {table.lines[worst_index]}, {fit.errors_m[worst_index] * 1000:.1f} mm"
    )
    if not fit.residual_m <= max_residual_m:
        raise InputError(f"{summary}: measure it again, or raise --max-residual-m")
    if output:
        fit.pose.save(output)
    if json:
        errors = {"residual_m": fit.residual_m, "errors_m": fit.errors_m.tolist()}
        print(dumps(fit.pose.fields() | errors))
        return
    print(summary)
    print("the camera is at {:.4f}, {:.4f}, {:.4f} m in".format(*fit.pose.translation_m), name)
    print(f"wrote {output}" if output else "nothing was written: add --output pose.json")
