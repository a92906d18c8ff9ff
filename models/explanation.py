"""The `why` of a prediction: each channel's vote, the nearest examples and the weakest test."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from .cascade import ClassScores
from .channels import Channel, Sight
from .fusion import DistanceTensor
from .matching.class_descriptors import TaughtClass
from .matching.search import ChannelIndex
from .results import Explanation, Match, NoveltyTest, Vote

_MATCHED_CLASS_COUNT, _MAX_MATCH_COUNT = 3, 5
_TESTS_BY_SIGHT: dict[Sight, NoveltyTest] = {
    Sight.DEPTH: "shape",
    Sight.GREY: "appearance",
    Sight.COLOUR: "colour",
}


def explain_scores(
    scores: ClassScores, classes: Sequence[TaughtClass], indices: Mapping[str, ChannelIndex]
) -> Explanation:
    """`classes` are those that `scores` covers, in its order."""
    channels, weights = scores.tensor.channels, scores.classifier.rule.get_channel_weights()
    leaders = scores.ranking[:_MATCHED_CLASS_COUNT]
    labels = {int(scores.class_indices[i]): classes[i].label for i in leaders}
    is_background = scores.foreground_probability < scores.familiarity
    return Explanation(
        _list_votes(scores.tensor, weights, classes),
        _list_matches(indices, scores.queries, dict(zip(channels, weights, strict=True)), labels),
        "background" if is_background else _find_weakest_test(channels, scores.novelty_terms),
    )


def _list_votes(
    tensor: DistanceTensor, channel_weights: np.ndarray, classes: Sequence[TaughtClass]
) -> tuple[Vote, ...]:
    """Return the best of `classes`, the tensor's columns, in each channel that has distances."""
    return tuple(
        Vote(channel.name, classes[int(np.nanargmin(distances.sum(axis=0)))].label, float(weight))
        for channel, weight, distances in zip(
            tensor.channels, channel_weights, tensor.distances[0], strict=True
        )
        if np.isfinite(distances).all(axis=0).any()
    )


def _list_matches(
    indices: Mapping[str, ChannelIndex],
    queries: Mapping[Channel, np.ndarray],
    channel_weights: Mapping[Channel, float],
    labels: Mapping[int, str],
) -> tuple[Match, ...]:
    """Return the nearest examples in the classes of `labels`, which is by class index.

    Similarity is the weighted geometric mean of 1 / (1 + distance / typical distance). A channel
    that the example or the view lacks counts as typical.
    """
    log_similarities: dict[tuple[int, str], float] = {}
    total_weight = sum(channel_weights[channel] for channel in queries) or 1.0
    for channel, query in queries.items():
        for class_index, label in labels.items():
            distances = indices[channel.name].compute_example_distances(query, class_index)
            for example_id, distance in distances.items():
                term = math.log(2 / (1 + distance / channel.typical))
                previous = log_similarities.get((example_id, label), math.log(0.5))
                log_similarities[example_id, label] = (
                    previous + channel_weights[channel] / total_weight * term
                )
    nearest = sorted(log_similarities.items(), key=lambda item: -item[1])[:_MAX_MATCH_COUNT]
    return tuple(Match(*key, min(math.exp(value), 1.0)) for key, value in nearest)


def _find_weakest_test(channels: Sequence[Channel], novelty_terms: np.ndarray) -> NoveltyTest:
    """Return the test with the largest sum of `novelty_terms`: one per channel, then ambiguity."""
    totals: dict[NoveltyTest, float] = {"ambiguity": novelty_terms[-1]}
    for channel, term in zip(channels, novelty_terms[:-1], strict=True):
        if term:
            test = "size" if channel.kind == "measure" else _TESTS_BY_SIGHT[channel.needs]
            totals[test] = totals.get(test, 0) + term
    return max(totals, key=totals.__getitem__)
