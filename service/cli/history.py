"""`rangesight history`"""

from dataclasses import asdict
from datetime import datetime
from json import dumps
from typing import TYPE_CHECKING, Annotated

from typer import Option

from .options import Json, ModelPath
from .output import format_count, format_labels, print_status

if TYPE_CHECKING:
    from ...models.storage.history import Change


def command(
    model_path: ModelPath,
    purge: Annotated[
        bool, Option("--purge", help="Erase the history, and every forgotten example with it.")
    ] = False,
    json: Json = False,
) -> None:
    """List a model's latest changes, which `undo` reverts."""
    from contextlib import closing

    from ...models.storage.database import ModelDatabase
    from ...models.storage.history import History

    with closing(ModelDatabase(model_path, create=False, read_only=not purge)) as database:
        if purge:
            print(f"Erased {format_count(History(database).purge(), 'change')}.")
            return
        changes = History(database).list_changes()
    for change in changes:
        print(dumps(asdict(change)) if json else format_change(change))
    if not changes:
        print_status("The history is empty.")


def format_change(change: "Change") -> str:
    """Return one line, such as `7  2027-01-07 21:59:29  forget_class mug: 12 examples removed`."""
    counts = [
        f"{format_count(count, 'example')} {verb}"
        for verb in ("added", "removed", "moved", "updated")
        if (count := getattr(change, verb))
    ]
    text = f"{change.id}  {datetime.fromtimestamp(change.time_s):%Y-%m-%d %H:%M:%S}  {change.kind}"
    text += f" {format_labels(change.labels)}".rstrip()
    return text + (f": {', '.join(counts)}" if counts else "") + " (undone)" * change.undone
