"""One immutable state of a model, which any number of threads may classify with at once."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import median

import numpy as np

from ..drivers import Frame, InputError, Lens
from .backbones.backbone import Backbone
from .cascade import BATCH, SCREENED_BATCH, SINGLE_VIEW, CascadePolicy, ClassScores, compute_logits
from .channels import Channel, Codebook, Sight
from .channels.channel import unit
from .explanation import explain_scores
from .fitting.channel_selection import ModalityClassifier
from .fitting.fitted_parameters import FittedParameters, get_median_sight
from .fusion import DistanceTensor, Fusion
from .matching.class_descriptors import TaughtClass
from .matching.class_entry import ClassSummary, make_random_projection
from .matching.hnsw_graph import GraphLinks
from .matching.search import ChannelIndex
from .parallelism import LoadCounter, map_parallel
from .region import Region
from .results import DEFAULT_STRICTNESS, NONE_OF_THESE, Candidate, Prediction
from .view import View, cut_out

SHORTLIST_SIZE = 12
_CANDIDATE_COUNT = 5
_SIGNATURE_WIDTH = 128

Graphs = Mapping[str, Mapping[int, GraphLinks]]
"""HNSW links by channel name and class id."""
Summaries = Mapping[str, Mapping[int, ClassSummary]]


@dataclass(frozen=True)
class FeatureConfig:
    """How a model describes and classifies views."""

    channels: tuple[Channel, ...]
    fusion: Fusion
    codebooks: Mapping[str, Codebook]
    backbone: Backbone | None = None
    load: LoadCounter = field(default_factory=LoadCounter)


class ModelSnapshot:
    def __init__(
        self,
        number: int,
        config: FeatureConfig,
        classes: Sequence[TaughtClass],
        fit: FittedParameters,
        graphs: Graphs | None = None,
        previous: "ModelSnapshot | None" = None,
        strictness: float = DEFAULT_STRICTNESS,
        summaries: Summaries | None = None,
    ) -> None:
        """Index `classes` under `fit`, reusing the indices of `previous` that are still valid."""
        self.number, self.config, self.classes, self.fit = number, config, tuple(classes), fit
        self.graphs, self.strictness = graphs or {}, strictness
        self._class_ids = np.array([c.id for c in classes], np.int64)
        self._is_named = np.array([c.label != NONE_OF_THESE for c in classes], bool)
        self._median_sight = get_median_sight(classes)
        self.indices = {
            channel.name: ChannelIndex(
                channel,
                fit.metrics[channel.name],
                self.classes,
                previous and previous.indices.get(channel.name),
                self.graphs.get(channel.name),
                (summaries or {}).get(channel.name),
            )
            for channel in config.channels
            if any(channel in classifier.channels for classifier in fit.classifiers.values())
        }

    @cached_property
    def default_lens(self) -> Lens | None:
        """The lens for a frame that has none: that of the camera that took the examples.

        None if any example had no lens, since a query must be described as that one was.
        """
        focals_px = sorted(example.focal_px for c in self.classes for example in c.examples)
        return Lens(median(focals_px), median(focals_px)) if focals_px and focals_px[0] else None

    def classify_regions(
        self,
        frame: Frame,
        regions: Sequence[Region],
        explain: bool = False,
        screen: bool = False,
        verify: Callable[[Frame, Region, Prediction], Prediction] | None = None,
    ) -> list[Prediction]:
        """Classify a batch, on all cores unless the model has other work.

        `screen` is for regions that are probably not objects: see `cascade.SCREENED_BATCH`.
        `verify` revises each prediction, on the thread that made it.
        """
        screen = screen and self.strictness >= DEFAULT_STRICTNESS
        policy = SCREENED_BATCH if screen else BATCH if len(regions) > 1 else SINGLE_VIEW
        lens, backbone = frame.lens or self.default_lens, self.config.backbone
        with self.config.load.track_job() as is_exclusive:
            if backbone and is_exclusive and len(regions) == 1:
                backbone = backbone.multithreaded

            def classify_region(region: Region) -> Prediction:
                view = View(cut_out(frame, region), lens, backbone)
                prediction = self.classify_view(view, explain, policy)
                return verify(frame, region, prediction) if verify else prediction

            is_parallel = is_exclusive and len(regions) > 1
            return list((map_parallel if is_parallel else map)(classify_region, regions))

    def classify_view(
        self, view: View, explain: bool = False, policy: CascadePolicy = SINGLE_VIEW
    ) -> Prediction:
        """Classify one view. Raises `InputError` if no channel can describe its modality."""
        view.backbone = view.backbone or self.config.backbone
        classifiers, sight = self.fit.classifiers, Sight.of(view)
        if sight not in classifiers:
            names = ", ".join(channel.name for channel in self.config.channels)
            raise InputError(f"the frame lacks the image that this model's channels need ({names})")
        classifier = classifiers.get(min(sight, self._median_sight), classifiers[sight])
        if not self._is_named.any():
            signature = _compute_signature(self._describe_view(view, classifier.first_stage))
            return Prediction(None, 0.0, 0.0, (), self.number, signature, None, self.strictness)
        class_indices = np.arange(len(self.classes))
        scores, signature = self._run_cascade(view, classifier, class_indices, policy)
        # Where most classes were taught without an image, those that have one are compared by it.
        sight = min(sight, self.classes[scores.class_indices[scores.ranking[0]]].sight)
        if sight > self._median_sight and classifiers.get(sight, classifier) is not classifier:
            class_indices = np.flatnonzero([c.sight >= sight for c in self.classes])
            scores, signature = self._run_cascade(view, classifiers[sight], class_indices, policy)
        return self._make_prediction(scores, signature, explain).apply_strictness(self.strictness)

    def _run_cascade(
        self,
        view: View,
        classifier: ModalityClassifier,
        class_indices: np.ndarray,
        policy: CascadePolicy,
    ) -> tuple[ClassScores, np.ndarray]:
        """Return the scores of `class_indices` after the stages that `policy` allows, and the
        view's signature."""
        network_channels = [channel for channel in classifier.first_stage if channel.network]
        descriptors = self._describe_view(
            view, (channel for channel in classifier.first_stage if not channel.network)
        )
        if policy.min_screening_familiarity and descriptors and network_channels:
            scores = self._score_classes(classifier, descriptors, class_indices)
            if scores.familiarity < policy.min_screening_familiarity:
                return scores, _compute_signature(descriptors)
        descriptors |= self._describe_view(view, network_channels)
        scores = self._score_classes(classifier, descriptors, class_indices)
        second_stage = [c for c in classifier.channels if c not in classifier.first_stage]
        if second_stage and policy.needs_second_stage(scores):
            queries = self._prepare_queries(self._describe_view(view, second_stage))
            scores = self._search_classes(
                classifier, scores.queries | queries, scores.class_indices
            )
        return scores, _compute_signature(descriptors)

    def _score_classes(
        self,
        classifier: ModalityClassifier,
        descriptors: Mapping[Channel, np.ndarray],
        class_indices: np.ndarray,
    ) -> ClassScores:
        queries = self._prepare_queries(descriptors)
        is_joined = all(self.indices[channel.name].is_joined for channel in queries)
        if len(class_indices) > SHORTLIST_SIZE and self.config.fusion.is_blend and not is_joined:
            class_indices = self._shortlist_classes(classifier, queries, class_indices)
        return self._search_classes(classifier, queries, class_indices)

    def _search_classes(
        self,
        classifier: ModalityClassifier,
        queries: dict[Channel, np.ndarray],
        class_indices: np.ndarray,
    ) -> ClassScores:
        tensor = DistanceTensor.create_empty(classifier.channels, self._class_ids[class_indices])
        for channel, query in queries.items():
            column = tensor.channels.index(channel)
            index = self.indices[channel.name]
            tensor.distances[:, column] = index.compute_distances([query], class_indices)
            tensor.counts[:, column] = len(query)
        return ClassScores(
            classifier, queries, class_indices, self._is_named[class_indices], tensor
        )

    def _make_prediction(
        self, scores: ClassScores, signature: np.ndarray, explain: bool
    ) -> Prediction:
        classes = [self.classes[index] for index in scores.class_indices]
        candidates = tuple(
            Candidate(classes[i].label, float(scores.probabilities[i]))
            for i in scores.ranking[:_CANDIDATE_COUNT]
        )
        familiarity = min(scores.familiarity, scores.foreground_probability)
        return Prediction(
            label=candidates[0].label if familiarity >= 0.5 else None,
            confidence=candidates[0].probability,
            familiarity=familiarity,
            candidates=candidates,
            revision=self.number,
            signature=signature,
            why=explain_scores(scores, classes, self.indices) if explain else None,
            runner_up_familiarity=scores.compute_runner_up_familiarity(),
        )

    def _describe_view(self, view: View, channels: Iterable[Channel]) -> dict[Channel, np.ndarray]:
        codebooks = self.config.codebooks
        return {
            channel: rows
            for channel in channels
            if (rows := channel.descriptors(view, codebooks.get(channel.name, {}))) is not None
        }

    def _prepare_queries(
        self, descriptors: Mapping[Channel, np.ndarray]
    ) -> dict[Channel, np.ndarray]:
        return {c: self.indices[c.name].prepare_query(rows) for c, rows in descriptors.items()}

    def _shortlist_classes(
        self,
        classifier: ModalityClassifier,
        queries: Mapping[Channel, np.ndarray],
        class_indices: np.ndarray,
    ) -> np.ndarray:
        """Return the classes worth a full search, by the one-vector channels' sketches."""
        if not any(channel.kind == "whole" for channel in queries):
            return class_indices
        tensor = DistanceTensor.create_empty(classifier.channels, self._class_ids)
        for channel, query in queries.items():
            if channel.kind != "local":
                distances = self.indices[channel.name].estimate_distances(query)
                tensor.distances[0, tensor.channels.index(channel)] = distances
        ranking = np.argsort(-compute_logits(classifier, tensor)[class_indices])
        return np.sort(class_indices[ranking[:SHORTLIST_SIZE]])


def _compute_signature(descriptors: Mapping[Channel, np.ndarray]) -> np.ndarray:
    signature = np.zeros(_SIGNATURE_WIDTH, np.float32)
    for channel, rows in descriptors.items():
        if channel.kind != "measure":
            projection = make_random_projection(rows.shape[1], _SIGNATURE_WIDTH)
            signature += channel.weight**0.5 * unit(rows.sum(axis=0) @ projection)
    return unit(signature)
