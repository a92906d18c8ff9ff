"""Text that several commands print. Status and progress go to standard error."""

import sys
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ...models import Model
    from ..schemas import RecognitionOut

Progress = Callable[[str, int, int], None]
"""Takes a task's name, how much of it is done, and its total (0 where unknown)."""

_MAX_LABELS_SHOWN = 8


def print_status(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def print_assumed(assumed: Iterable[str], reported_messages: set[str]) -> None:
    """Print the assumptions that are not in `reported_messages`, and add them to it."""
    for assumption in assumed:
        if assumption not in reported_messages:
            reported_messages.add(assumption)
            print_status(f"assumed: {assumption}")


def print_model_summary(model: "Model") -> None:
    """Print the size of a model, which may be closed, and the classes that need more views."""
    classes = model.classes()
    example_count = sum(class_info.examples for class_info in classes)
    print(
        f"{model.path} has {format_count(example_count, 'example')} of "
        f"{format_count(len(classes), 'class', 'classes')}; channels: {','.join(model.channels)}."
    )
    if labels := [class_info.label for class_info in classes if class_info.needs_views]:
        print_status(f"More views would help: {format_labels(labels)}.")


@contextmanager
def show_progress() -> Generator[Progress]:
    """Yield a callback that draws a bar for each unfinished task, on a terminal only."""
    if not sys.stderr.isatty():
        yield lambda task, done, total: None
        return

    from rich import progress
    from rich.console import Console

    bars = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(text_format_no_percentage="{task.completed}"),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
    )
    tasks: dict[str, progress.TaskID] = {}

    def update_bar(task: str, done: int, total: int) -> None:
        if task not in tasks:
            tasks[task] = bars.add_task(task, total=total or None)
        bars.update(tasks[task], completed=done, total=total or None, visible=not 0 < total <= done)

    with bars:
        yield update_bar


def escape_text(path: str) -> str:
    """Replace the bytes of a file's name that are not UTF-8, which JSON cannot hold."""
    return path.encode(errors="surrogateescape").decode(errors="replace")


def format_count(count: int, singular: str, plural: str = "") -> str:
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"


def format_labels(labels: Sequence[str]) -> str:
    """Join the first few labels with commas, and count the rest."""
    hidden_count = len(labels) - _MAX_LABELS_SHOWN
    return ", ".join(labels[:_MAX_LABELS_SHOWN]) + f" and {hidden_count} more" * (hidden_count > 0)


def format_recognition(recognition: "RecognitionOut") -> str:
    """Format a recognition as one line, with further lines for a pose and an explanation."""
    if recognition.label is not None:
        text = f"{recognition.label} ({recognition.confidence:.0%})"
    elif recognition.candidates:
        text = f"unknown (nearest: {recognition.candidates[0].label})"
    else:
        text = "unknown (nothing is taught yet)"
    if recognition.position_m:
        text += "  at {:.3f}, {:.3f}, {:.3f} m".format(*recognition.position_m)
    # The oriented box reaches down to the support; `size_m` covers only the visible surface.
    if size_m := (recognition.oriented_box or recognition).size_m:
        text += "  size {:.3f} x {:.3f} x {:.3f} m".format(*size_m)
    if pose := recognition.pose:
        text += "\n  pose: {:.3f}, {:.3f}, {:.3f} m".format(*pose.translation_m)
        text += "  quaternion {:.3f}, {:.3f}, {:.3f}, {:.3f}".format(*pose.quaternion_xyzw)
        text += f"  score {pose.score:.2f}" + ("  up to a symmetry" if pose.symmetries else "")
    if pick := recognition.pick:
        text += ("" if pose else "\n  pose: none") + f"\n  pick {pick.order}: "
        if pick.position_m:
            text += "{} at {:.3f}, {:.3f}, {:.3f} m".format(pick.kind, *pick.position_m)
        else:
            text += "no flat patch"
        if pick.covered_by:
            text += f"  under {', '.join(map(str, pick.covered_by))}"
    if why := recognition.why:
        votes = (f"{vote.channel} {vote.label} ({vote.weight:.0%})" for vote in why.votes)
        matches = (f"{m.label} #{m.example_id} ({m.similarity:.2f})" for m in why.matches)
        text += f"\n  votes: {', '.join(votes)}\n  nearest: {', '.join(matches)}"
        if recognition.label is None and why.weakest_test:
            text += f"\n  weakest test: {why.weakest_test}"
    return text
