"""`rangesight evaluate`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from .options import Json, MaxRange, ModelPath, takes_source_options
from .output import format_count, print_assumed, print_status, show_progress
from .output_paths import check_report_path
from .scene import Strictness

if TYPE_CHECKING:
    from ...drivers.sources import SourceOptions
    from ...models.lab.results import Evaluation

_PRINTED_STRICTNESSES = (0.1, 0.3, 0.5, 0.7, 0.9)


@takes_source_options
def command(
    model_path: ModelPath,
    dataset_path: Annotated[
        Path,
        Argument(
            metavar="DATASET",
            help="A directory with one subdirectory a class, a BOP split, a COCO file or its "
            "directory, or exported examples.",
        ),
    ],
    report: Annotated[
        Path, Option(metavar="FILE", help="The HTML report; its JSON goes beside it.")
    ] = Path("evaluation.html"),
    mistakes: Annotated[
        int, Option(min=0, max=1000, metavar="N", help="How many mistakes, and misses, to show.")
    ] = 12,
    object_pose: Annotated[bool, Option(help="Score poses where the data set has them.")] = True,
    strictness: Strictness = None,
    max_range_m: MaxRange = None,
    json: Json = False,
    *,
    options: "SourceOptions",
) -> None:
    """Score a model on labelled views or annotated scenes, and show its worst mistakes.

    Annotated scenes also score detection: COCO average precision, recall and precision. BOP
    splits also score poses.
    """
    from ...drivers.datasets.annotated_dataset import open_annotated_dataset
    from ...models import Model
    from ...models.exchange.directories import scan_labelled_views
    from ...models.lab.evaluation import evaluate_views
    from ...models.lab.report import format_json, write_report
    from ...models.lab.scene_evaluation import evaluate_scenes
    from ...models.results import validate_strictness

    if strictness is not None:
        validate_strictness(strictness)
    check_report_path(report, [model_path, dataset_path])
    dataset = open_annotated_dataset(dataset_path, options)
    entries = [] if dataset else scan_labelled_views(dataset_path, options)
    with (
        show_progress() as progress,
        Model.open(model_path, read_only=True, progress=progress) as model,
    ):
        if dataset:
            evaluation = evaluate_scenes(
                model, dataset, mistakes, max_range_m, progress, strictness, object_pose
            )
        else:
            evaluation = evaluate_views(model, entries, mistakes, max_range_m, progress, strictness)
    write_report(report, f"{model_path.name} on {dataset_path.resolve().name}", evaluation)
    print_assumed(evaluation.notes, set())
    for omission in evaluation.omissions:
        print_status(omission)
    print_status(f"wrote {report} and {report.with_suffix('.json')}")
    print(format_json(evaluation) if json else _format_summary(evaluation))


def _format_summary(evaluation: "Evaluation") -> str:
    classes, confusion = evaluation.classes, evaluation.confusion
    width = max(map(len, ["class", *(result.label for result in classes)]))
    lines = [f"{'class':{width}}  views  accuracy  unknown  most frequent wrong first candidate"]
    for result, counts in zip(classes, confusion.counts, strict=True):
        wrong_counts = dict(zip(confusion.columns, counts, strict=True)) | {result.label: 0}
        other_label, count = max(wrong_counts.items(), key=lambda item: item[1])
        accuracy = f"{result.right / result.views:.1%}" if result.taught else "untaught"
        line = f"{result.label:{width}}  {result.views:5}  {accuracy:>8}  {result.unknown:7}"
        lines.append(f"{line}  {other_label} ({count})" if count else line)
    for is_taught in (True, False):
        results = [result for result in classes if result.taught == is_taught]
        if view_count := sum(result.views for result in results):
            subject = "untaught classes:"
            if is_taught:
                subject = f"taught classes: {evaluation.error:.1f}% error,"
            unknown_count = sum(result.unknown for result in results)
            views = format_count(view_count, "view")
            lines.append(f"{views} of {subject} {unknown_count} answered unknown")
    for point in evaluation.strictness_curve:
        is_current = point.strictness == evaluation.strictness
        if is_current or point.strictness in _PRINTED_STRICTNESSES:
            figures = _format_percentages(point.get_figures())
            lines.append(f"strictness {point.strictness:g}: {figures}" + " (in use)" * is_current)
    if detection := evaluation.detection:
        objects = format_count(detection.objects, "object")
        lines.append(f"detection of {objects}: {_format_percentages(detection.get_figures())}")
    if pose := evaluation.pose:
        objects = format_count(pose.objects, "object")
        lines.append(f"pose of {objects}: {_format_percentages(pose.get_figures())}")
    return "\n".join(lines)


def _format_percentages(figures: dict[str, float | None]) -> str:
    return ", ".join(f"{name} {value:.1f}%" for name, value in figures.items() if value is not None)
