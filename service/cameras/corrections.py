"""Find the stored examples that contradict the label that a user gives a track."""

import re
from collections.abc import Collection
from typing import TYPE_CHECKING

import numpy as np

from ...drivers import Frame
from ...models.region import Region
from ...models.results import Prediction
from ...models.scene.tracking.appearance import Appearance, compute_appearances
from ...models.scene.tracking.keyframes import MIN_KEYFRAME_DIFFERENCE
from ...models.storage.example_repository import ExampleInfo

if TYPE_CHECKING:
    from ...models import Model

_MIN_DUPLICATE_SIMILARITY = 0.8
"""Of a `Match`. Two captures of one view reach it; other instances of the category do not."""


def format_group_name(camera: str, track: int) -> str:
    """Return the group of the examples that are taught from one track."""
    return f"{camera}-track-{track}"


def list_track_examples(model: "Model", group: str, since_s: float) -> list[ExampleInfo]:
    """Return the examples in `group` that were captured from `since_s` on.

    Older ones may show another object: a model can be copied to a service with other tracks.
    """
    return [
        example
        for info in model.classes()
        for example in model.list_examples(info.label)
        if example.group == group and (example.time_s or 0) >= since_s
    ]


def list_duplicate_examples(
    model: "Model",
    crop: Frame,
    prediction: Prediction,
    label: str,
    other_objects_groups: Collection[str],
) -> list[ExampleInfo]:
    """Return the examples outside the class `label` that show the same view as `crop`.

    With a duplicate that was taught from a track comes the rest of its group, which shows the
    same object. Examples in `other_objects_groups` are known to show another object.
    """
    duplicates: dict[int, ExampleInfo] = {}
    for match in prediction.why.matches if prediction.why else ():
        if match.label == label or match.similarity < _MIN_DUPLICATE_SIMILARITY:
            continue
        examples = {example.id: example for example in model.list_examples(match.label)}
        duplicate = examples.get(match.example_id)
        if duplicate is None or duplicate.group in other_objects_groups:
            continue
        difference = _describe_crop(crop).compute_difference(
            _describe_crop(model.get_example_frame(duplicate.id))
        )
        if difference < MIN_KEYFRAME_DIFFERENCE:
            duplicates[duplicate.id] = duplicate
            if re.fullmatch(r".+-track-\d+", duplicate.group or ""):
                duplicates |= {e.id: e for e in examples.values() if e.group == duplicate.group}
    return list(duplicates.values())


def _describe_crop(crop: Frame) -> Appearance:
    return compute_appearances(crop, [Region.from_mask(np.asarray(crop.mask))])[0]
