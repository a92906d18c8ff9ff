"""The command line. Each command is the function `command` in the module of its name."""

import atexit
import gc
import io
import os
import sys
from contextlib import ExitStack
from importlib import import_module
from typing import Annotated

import typer

from ..plugins import load_plugins

COMMANDS = (
    "demo",
    "teach",
    "classify",
    "detect",
    "serve",
    "replay",
    "inspect",
    "record",
    "devices",
    "push",
    "calibrate",
    "evaluate",
    "lab",
    "simulate",
    "export",
    "merge",
    "history",
    "undo",
)
_RECOGNISING_COMMANDS = {
    "demo",
    "teach",
    "classify",
    "detect",
    "serve",
    "replay",
    "evaluate",
    "lab",
    "merge",
}
"""They spread their work over the cores themselves, so native thread pools would only contend."""
_PER_FILE_COMMANDS = {"classify", "detect"}
"""Scripts run them once for each file, so their start-up time matters."""
_GC_THRESHOLD = 10_000
"""Net allocations between collections. With this, the imports trigger no full collection."""
_HELP_FLAGS = ["-h", "--help"]


def main(arguments: list[str] | None = None) -> None:
    """Run one command and exit. An error that a user can fix is one line on standard error."""
    if arguments is None:
        arguments = sys.argv[1:]
        _configure_garbage_collector(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):  # Labels are any text, whatever the locale.
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": _HELP_FLAGS, "max_content_width": 100},
    )
    app.callback()(_handle_root_options)
    for name in [name for name in arguments[:1] if name in COMMANDS] or COMMANDS:
        app.command(name)(import_module(f".{name}", __name__).command)
    try:
        load_plugins()
        with ExitStack() as stack:
            is_help = not set(_HELP_FLAGS).isdisjoint(arguments)
            if _RECOGNISING_COMMANDS & set(arguments[:1]) and not is_help:
                from ...models.parallelism import limit_native_threads
                from ..precompilation import precompile_kernels

                stack.enter_context(precompile_kernels())
                limit_native_threads()
            app(arguments, prog_name="rangesight")
    except Exception as error:
        from ...drivers import InputError  # Loads NumPy and OpenCV, which --help can do without.

        if isinstance(error, OSError) and error.filename:
            sys.exit(f"error: {os.fsdecode(error.filename)}: {error.strerror}")
        if isinstance(error, InputError | OSError):
            sys.exit(f"error: {error}")
        raise


def _configure_garbage_collector(arguments: list[str]) -> None:
    """Avoid scanning the imported libraries' objects, both while they load and at exit."""
    atexit.register(gc.freeze)
    if _PER_FILE_COMMANDS & set(arguments[:1]):
        gc.set_threshold(_GC_THRESHOLD)
    elif arguments[:1] == ["serve"]:
        gc.disable()  # `run_service` enables it when the service is ready.


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"rangesight {version('rangesight')}")
        raise typer.Exit


def _handle_root_options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Name and locate objects with a depth camera, taught from a few views."""
