"""`rangesight undo`"""

from dataclasses import replace
from typing import Annotated

from typer import Argument, Option

from .history import format_change
from .options import ModelPath
from .output import show_progress


def command(
    model_path: ModelPath,
    change_id: Annotated[
        int | None,
        Argument(metavar="[CHANGE]", help="A number that `history` lists; by default the latest."),
    ] = None,
    redo: Annotated[bool, Option("--redo", help="Reapply a change that was undone.")] = False,
) -> None:
    """Revert a model's latest change. Run it again to go further back."""
    from ...models import Model

    with show_progress() as progress, Model.open(model_path, progress=progress) as model:
        change = model.redo(change_id) if redo else model.undo(change_id)
        model.refit()
    print(f"{'Redid' if redo else 'Undid'} change {format_change(replace(change, undone=False))}")
