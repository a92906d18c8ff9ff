"""Select the channels for one modality, and fit the decision over them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..channels import Channel, Sight
from ..fusion import DistanceTensor, Fusion, FusionModel
from ..fusion.distances import compute_softmax_loss
from .cross_validation import CrossValidationResult
from .novelty import OpenSetDetector, fit_open_set_detector

_MIN_LOSS_RATIO = 0.9
"""A third forward pass must bring the held-out cross-entropy below this fraction."""
_MIN_LOSS = 0.2
"""Below this, a reduction is too small to justify a third pass."""
_MIN_VIEW_COUNT = 12
_MIN_LOCAL_WEIGHT = 0.02
"""A local channel with less of the decision is not worth its search."""


@dataclass(frozen=True)
class ModalityClassifier:
    channels: tuple[Channel, ...]
    rule: FusionModel
    novelty: OpenSetDetector

    @cached_property
    def first_stage(self) -> tuple[Channel, ...]:
        """The channels that every view gets. The rest are computed only for uncertain views."""
        if (shape := self.novelty.is_first_stage.shape) != (len(self.channels),):
            raise ValueError(
                f"the cached is_first_stage has shape {shape}; expected ({len(self.channels)},)"
            )
        return tuple(self.channels[i] for i in np.flatnonzero(self.novelty.is_first_stage))


def fit_modality_classifier(
    held_out: CrossValidationResult, fusion: Fusion, sight: Sight
) -> ModalityClassifier | None:
    """Fit for frames of the modality `sight`; None where no channel can describe those."""
    rows = np.flatnonzero([example.sight >= sight for example in held_out.examples])
    tensor, truth = held_out.tensor.select_views(rows), held_out.truth[rows]
    first_stage = channels = [channel for channel in tensor.channels if channel.needs <= sight]
    if not channels:
        return None
    if fusion.is_blend:
        first_stage, channels = _select_channels(channels, tensor, truth, fusion)
    tensor = tensor.select_channels(channels)
    rule = fusion.fit(tensor, truth)
    is_first_stage = np.array([channel in first_stage for channel in channels])
    detector = fit_open_set_detector(tensor, truth, rule, is_first_stage)
    return ModalityClassifier(tuple(channels), rule, detector)


def _select_channels(
    channels: list[Channel], tensor: DistanceTensor, truth: np.ndarray, fusion: Fusion
) -> tuple[list[Channel], list[Channel]]:
    """Return the cascade's first stage and all its channels, by greedy forward selection.

    The first stage has one forward pass: that of the first network channel in the list. Only
    uncertain views pay for a second one, so that is added for any reduction in held-out loss.
    """

    def compute_loss(subset: Sequence[Channel]) -> float:
        part = tensor.select_channels(subset)
        return compute_softmax_loss(fusion.fit(part, truth).compute_logits(part), truth)

    inputs = list(dict.fromkeys(channel.network for channel in channels if channel.network))
    first_stage = [c for c in channels if not c.network or c.network == inputs[0]]
    channel_weights = fusion.fit(tensor.select_channels(first_stage), truth).get_channel_weights()
    selected = first_stage = [
        channel
        for channel, weight in zip(first_stage, channel_weights, strict=True)
        if channel.kind != "local" or weight >= _MIN_LOCAL_WEIGHT
    ]
    passes = [[c for c in channels if c.network == network_input] for network_input in inputs[1:]]
    max_loss_ratio = 1.0
    while passes and len(truth) >= _MIN_VIEW_COUNT:
        loss, losses = compute_loss(selected), [compute_loss(selected + p) for p in passes]
        if min(losses) >= max_loss_ratio * loss or (max_loss_ratio < 1 and loss < _MIN_LOSS):
            break
        selected = selected + passes.pop(int(np.argmin(losses)))
        max_loss_ratio = _MIN_LOSS_RATIO
    return first_stage, selected
