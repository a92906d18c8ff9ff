"""`rangesight export`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from .options import ModelPath
from .output import format_count, show_progress
from .output_paths import NEW_FILE, check_output_path


def command(
    model_path: ModelPath,
    copy: Annotated[Path | None, Argument(metavar="[COPY]", help="The file to write.")] = None,
    with_network: Annotated[
        bool,
        Option("--with-network", help="Include the network's weights, for an offline machine."),
    ] = False,
    examples: Annotated[
        Path | None,
        Option(metavar="DIRECTORY", help="Write the examples as images, which `teach` reads back."),
    ] = None,
) -> None:
    """Write a copy of a model, or its examples, even while it is served and taught.

    Neither holds the history or any forgotten example.
    """
    from ...models import Model
    from ...models.exchange.example_directory import write_examples

    if copy is None and (with_network or examples is None):
        raise BadParameter("give COPY" if with_network else "give COPY, or --examples DIRECTORY")
    check_output_path("COPY", copy, NEW_FILE, [model_path])
    with (
        show_progress() as progress,
        Model.open(model_path, read_only=True, refit=False, progress=progress) as model,
    ):
        if examples:
            example_count = write_examples(model, examples, progress)
            print(f"Wrote {format_count(example_count, 'example')} to {examples}.")
        if copy:
            model.export(copy, with_network=with_network)
            print(f"Wrote {copy} ({copy.stat().st_size / 2**20:,.1f} MB).")
