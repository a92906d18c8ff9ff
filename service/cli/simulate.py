"""`rangesight simulate`: write labelled views from the simulator."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from .output import format_count, print_status, show_progress


def command(
    directory: Annotated[Path, Argument(metavar="DIRECTORY", help="A new or empty directory.")],
    kinds: Annotated[str | None, Option(metavar="A,B", help="Some of the eight kinds.")] = None,
    instances: Annotated[int, Option(min=1, max=1000, help="Objects of each kind.")] = 3,
    views: Annotated[int, Option(min=1, max=1000, help="Views of each object.")] = 12,
    seed: Annotated[int, Option(min=0, help="Another seed gives other views of them.")] = 0,
    colour: Annotated[bool, Option("--colour", help="Colour in place of amplitude.")] = False,
    masks: Annotated[bool, Option("--masks", help="Add each object's true mask.")] = False,
) -> None:
    """Write simulated views as a labelled directory, for trying Rangesight without a camera."""
    from ...drivers import InputError, sim

    if directory.exists() and not directory.is_dir():
        raise InputError(f"{directory} is a file; expected a new or empty directory")
    if directory.exists() and any(directory.iterdir()):
        raise InputError(f"{directory} is not empty; expected a new or empty directory")
    names = dict.fromkeys(map(str.strip, kinds.lower().split(",")) if kinds else sim.KINDS)
    selected_kinds = [sim.instance(name).kind for name in names]
    camera = sim.SimCamera(image="colour" if colour else "amplitude")
    view_count = len(selected_kinds) * instances * views
    with show_progress() as progress:
        for written_count, view in enumerate(
            sim.views(selected_kinds, instances, views, seed, camera, masks), 1
        ):
            sim.write_directory(directory, [view])
            progress("Simulating", written_count, view_count)
    print_status(f"wrote {format_count(view_count, 'simulated view')} to {directory}")
