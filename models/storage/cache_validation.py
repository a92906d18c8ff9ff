"""Validate a snapshot that was loaded from a file's caches, since a checksum can be forged."""

import numpy as np

from ..channels import Channel, Sight
from ..fitting.class_statistics import compute_class_statistics
from ..snapshot import ModelSnapshot
from ..view import View
from ..warmup_frames import make_warmup_views

_FLOAT16_EXPONENT_MASK = 0x7C00
"""All of these bits are set in a float16 that is infinite or not a number."""
_BATCH_SIZE = 32


def validate_snapshot(snapshot: ModelSnapshot) -> None:
    """Raise now whatever a request or a refit would raise later. It also warms up the channels."""
    views = make_warmup_views(snapshot.config.backbone)
    for channel in snapshot.config.channels:
        _validate_descriptors(snapshot, channel, views[0])
    for view in views:
        if Sight.of(view) >= min(channel.needs for channel in snapshot.config.channels):
            if Sight.of(view) not in snapshot.fit.classifiers:
                raise ValueError(f"the cached fit has no classifier for {Sight.of(view).name}")
            if snapshot.classes:
                _validate_prediction(snapshot, view)
    for info in compute_class_statistics(snapshot):
        if not 0 <= (info.accuracy or 0) <= 1:
            raise ValueError(
                f"the cached confusion matrix gives accuracy {info.accuracy} for class "
                f"{info.label!r}; expected 0 to 1"
            )


def _validate_prediction(snapshot: ModelSnapshot, view: View) -> None:
    prediction = snapshot.classify_view(view, explain=True)
    values = [prediction.confidence, prediction.familiarity]
    if prediction.why:
        values += [vote.weight for vote in prediction.why.votes]
        values += [match.similarity for match in prediction.why.matches]
    if not np.isfinite(values).all():
        raise ValueError("the cached fit gives a prediction that is not finite")


def _validate_descriptors(snapshot: ModelSnapshot, channel: Channel, view: View) -> None:
    examples = [example for c in snapshot.classes for example in c.filter_examples(channel.name)]
    if not examples:
        return
    stacks = [example.descriptors[channel.name] for example in examples]
    reference = channel.descriptors(view, snapshot.config.codebooks.get(channel.name, {}))
    width = (stacks[0] if reference is None else reference).shape[-1]
    if channel.name in snapshot.indices:
        # A prediction alone would miss the channels of the cascade's second stage.
        index = snapshot.indices[channel.name]
        query = index.prepare_query(stacks[0][0])
        first_index = next(i for i, c in enumerate(snapshot.classes) if examples[0] in c.examples)
        distances = [index.compute_distances([query], np.array([first_index]))]
        if channel.kind != "local":
            distances.append(index.estimate_distances(query))
        if any(np.isinf(values).any() for values in distances):
            raise ValueError(f"the cached metric of {channel.name} gives an infinite distance")
    for dtype, shape in {(stack.dtype, stack.shape) for stack in stacks}:
        if (
            (dtype, shape[2:]) != (np.float16, (width,))
            or 0 in shape
            or (channel.kind != "local" and shape[1] != 1)
        ):
            raise ValueError(
                f"cached descriptors of {channel.name} are {dtype} {shape}; "
                f"expected float16 of width {width}"
            )
    for start in range(0, len(stacks), _BATCH_SIZE):
        bits = np.concatenate(stacks[start : start + _BATCH_SIZE], axis=None).view(np.uint16)
        if (bits & _FLOAT16_EXPONENT_MASK).max() == _FLOAT16_EXPONENT_MASK:
            raise ValueError(f"a cached descriptor of {channel.name} is not finite")
