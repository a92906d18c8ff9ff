"""Score a model's classification of labelled views, and show the examples that misled it."""

import heapq
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import NamedTuple

from ...drivers import Frame, InputError
from ...drivers.datasets.labelled_dataset import DatasetEntry
from ..attention import attend
from ..model import Model
from ..progress import Progress, ignore_progress
from ..region import Region
from ..results import NONE_OF_THESE, Prediction
from .detection_metrics import to_percent
from .results import ClassResult, Confusion, Evaluation, Mistake, NamingScores, StrictnessPoint
from .thumbnails import render_object
from .workers import add_error_context, map_with_progress

_MAX_MISLEADING_EXAMPLES = 3
_CURVE_STRICTNESSES = (0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98)


class ClassifiedView(NamedTuple):
    name: str
    label: str
    """The true class."""
    prediction: Prediction
    load: Callable[[], tuple[Frame, Region]]
    """Read the view again. Only the worst mistakes need their pixels."""


def evaluate_views(
    model: Model,
    entries: Sequence[DatasetEntry],
    mistake_count: int = 12,
    max_range_m: float | None = None,
    progress: Progress = ignore_progress,
    strictness: float | None = None,
) -> Evaluation:
    """Classify every entry. Classes that the model was never taught should come back unknown."""
    list_taught_labels(model)
    assumptions: dict[str, None] = {}

    def load_view(entry: DatasetEntry) -> tuple[Frame, Region]:
        frame = entry.load()
        assumptions.update(dict.fromkeys(frame.assumed))
        with add_error_context(entry.name):
            return frame, attend(frame, max_range_m)

    def classify_entry(entry: DatasetEntry) -> ClassifiedView:
        frame, region = load_view(entry)
        with add_error_context(entry.name):
            (prediction,) = model.classify_regions(frame, [region])
        return ClassifiedView(entry.name, entry.label, prediction, partial(load_view, entry))

    views = list(map_with_progress(classify_entry, entries, "Classifying", progress))
    return summarise_views(model, views, mistake_count, list(assumptions), strictness)


def list_taught_labels(model: Model) -> list[str]:
    """Return the labels that `model` can answer with. Raises `InputError` if there is none."""
    labels = [info.label for info in model.classes() if info.label != NONE_OF_THESE]
    if not labels:
        raise InputError("the model has no classes yet: teach it first")
    return labels


def summarise_views(
    model: Model,
    views: Sequence[ClassifiedView],
    mistake_count: int,
    notes: list[str],
    strictness: float | None,
) -> Evaluation:
    """Score `views` at `strictness`, by default the model's, and along the strictness curve."""
    strictness = model.strictness if strictness is None else strictness
    views = [
        view._replace(prediction=view.prediction.apply_strictness(strictness)) for view in views
    ]
    taught_labels = dict.fromkeys(list_taught_labels(model))
    view_counts = Counter(view.label for view in views)
    pair_counts = Counter((view.label, view.prediction.candidates[0].label) for view in views)
    unknown_counts = Counter(view.label for view in views if view.prediction.label is None)
    classes = [
        ClassResult(
            label, label in taught_labels, count, pair_counts[label, label], unknown_counts[label]
        )
        for label, count in view_counts.items()
    ]
    scored_count = sum(result.views for result in classes if result.taught)
    columns = [label for label in {**view_counts, **taught_labels} if label in taught_labels]
    counts = [[pair_counts[label, column] for column in columns] for label in view_counts]
    wrong_views = [
        view
        for view in views
        if view.prediction.candidates[0].label != view.label
        if view.label in taught_labels or view.prediction.label is not None
    ]
    # A wrong name does more harm than "unknown" with a wrong first candidate.
    worst_views = heapq.nlargest(
        mistake_count,
        wrong_views,
        key=lambda view: (view.prediction.label is not None, view.prediction.confidence),
    )
    curve = [
        StrictnessPoint(**vars(_score_answers(views, taught_labels, value)), strictness=value)
        for value in sorted({*_CURVE_STRICTNESSES, strictness})
    ]
    return Evaluation(
        revision=model.revision,
        channels=list(model.channels),
        views=len(views),
        error=to_percent(scored_count - sum(result.right for result in classes), scored_count),
        strictness=strictness,
        naming=_score_answers(views, taught_labels, strictness),
        strictness_curve=curve,
        classes=classes,
        confusion=Confusion("Confusion", list(view_counts), columns, counts),
        mistakes=[_explain_mistake(model, view) for view in worst_views],
        notes=notes,
    )


def _score_answers(
    views: Sequence[ClassifiedView], taught_labels: Collection[str], strictness: float
) -> NamingScores:
    taught, untaught = [], []
    for view in views:
        answer = view.prediction.apply_strictness(strictness).label
        (taught if view.label in taught_labels else untaught).append((view.label, answer))
    return NamingScores(
        named_right=to_percent(sum(answer == label for label, answer in taught), len(taught)),
        named_wrong=to_percent(
            sum(answer not in (label, None) for label, answer in taught), len(taught)
        ),
        untaught_refused=to_percent(sum(answer is None for _, answer in untaught), len(untaught)),
    )


def _explain_mistake(model: Model, view: ClassifiedView) -> Mistake:
    frame, region = view.load()
    (prediction,) = model.classify_regions(frame, [region], explain=True)
    answer = prediction.candidates[0].label
    matches = prediction.why.matches if prediction.why else ()
    misleading_matches = [match for match in matches if match.label == answer] or matches
    figures = []
    for match in misleading_matches[:_MAX_MISLEADING_EXAMPLES]:
        example = model.get_example_frame(match.example_id)
        caption = f"{match.label}, example {match.example_id}"
        figures.append(render_object(caption, example, attend(example)))
    return Mistake(
        view.name,
        view.label,
        answer,
        prediction.confidence,
        unknown=view.prediction.label is None,
        picture=render_object(view.name, frame, region),
        misled_by=figures,
    )
