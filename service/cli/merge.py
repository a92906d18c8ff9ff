"""`rangesight merge`"""

from pathlib import Path
from typing import Annotated

from typer import Argument

from .options import ModelPath
from .output import format_count, print_model_summary, print_status, show_progress


def command(
    model_path: ModelPath,
    other_path: Annotated[
        Path, Argument(metavar="OTHER", help="The model to add. It is only read.")
    ],
) -> None:
    """Add another model's examples, meshes and grasps to a model. `undo` reverts it.

    Classes with the same label become one. MODEL keeps its channels and settings, and its label
    for a view that the two models label differently.
    """
    from ...models import Model

    with show_progress() as progress, Model.open(model_path, progress=progress) as model:
        result = model.merge(other_path)
    for conflict in result.conflicts:
        print_status(conflict)
    duplicates = f" ({result.duplicates:,} known already)" if result.duplicates else ""
    print(f"Added {format_count(result.added, 'example')}{duplicates}.")
    print_model_summary(model)
