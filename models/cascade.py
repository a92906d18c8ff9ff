"""A view's scores after a stage of the classifier cascade, and when the next stage runs.

The stages are the channels that need no network, one forward pass, and further passes.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from .channels import Channel
from .fitting.channel_selection import ModalityClassifier
from .fusion import DistanceTensor
from .matching.search import NEAREST

_NEGLIGIBLE_PROBABILITY = 0.001
_DUPLICATE_DISTANCE = 0.04
"""A view within this fraction of the typical distance in every channel is a taught view itself."""


class ClassScores:
    """One view against C classes, in the channels that have been searched."""

    def __init__(
        self,
        classifier: ModalityClassifier,
        queries: dict[Channel, np.ndarray],
        class_indices: np.ndarray,
        is_named: np.ndarray,
        tensor: DistanceTensor,
    ) -> None:
        """`class_indices` (C,) index the snapshot's classes; `is_named` is false for `_none`."""
        self.classifier, self.queries, self.tensor = classifier, queries, tensor
        self.class_indices = class_indices
        logits = compute_logits(classifier, tensor)
        self.foreground_probability = float(softmax(logits)[is_named].sum())
        logits = np.where(is_named, logits, -np.inf)
        self.probabilities = softmax(logits)
        self.ranking = np.argsort(-logits, kind="stable")[: is_named.sum()]
        """The named classes, best first."""
        (self.novelty_terms,) = classifier.novelty.compute_novelty_terms(tensor, logits[None])
        self.familiarity = self._compute_familiarity(self.novelty_terms, self.ranking[0])

    def compute_runner_up_familiarity(self) -> float:
        """Return the familiarity that the second class would have without a competitor.

        It is 0 where that class has a negligible probability.
        """
        if len(self.ranking) < 2 or self.probabilities[self.ranking[1]] < _NEGLIGIBLE_PROBABILITY:
            return 0.0
        logits = np.full((1, len(self.class_indices)), -np.inf)
        logits[0, self.ranking[1]] = 0
        terms = self.classifier.novelty.compute_novelty_terms(self.tensor, logits)
        return self._compute_familiarity(terms, self.ranking[1])

    def _compute_familiarity(self, terms: np.ndarray, index: int) -> float:
        class_id = int(self.tensor.class_ids[index])
        return self.classifier.novelty.compute_familiarity(terms.sum(), class_id)


class CascadePolicy(NamedTuple):
    """Which views get a forward pass, and which get further ones."""

    max_confidence: float
    """A view with more confidence after one pass gets no further pass."""
    min_familiarity: float = 0.0
    """Nor does a view with less familiarity, which stays unknown whichever class wins."""
    min_screening_familiarity: float = 0.0
    """A view with less familiarity by colour, size and relief alone gets no pass at all."""

    def needs_second_stage(self, scores: ClassScores) -> bool:
        foreground = scores.foreground_probability
        confidence = max(foreground * scores.probabilities.max(), 1 - foreground)
        return confidence < self.max_confidence and scores.familiarity >= self.min_familiarity


SINGLE_VIEW = CascadePolicy(max_confidence=0.9)
BATCH = CascadePolicy(max_confidence=0.7, min_familiarity=0.25)
SCREENED_BATCH = BATCH._replace(min_screening_familiarity=0.2)
"""For unions and splits of proposed regions, of which few are objects. Those that were had a
screening familiarity of 0.47 or more on real scenes, and two thirds of the others are below 0.2."""


def compute_logits(classifier: ModalityClassifier, tensor: DistanceTensor) -> np.ndarray:
    """Return the fusion's logits (C,), raised for a class that contains a duplicate of the view.

    A fusion may rely on class means alone, and would then override the user's correction.
    """
    logits = classifier.rule.compute_logits(tensor)[0]
    typical = np.array([channel.typical for channel in tensor.channels])
    distances = np.fmax.reduce(tensor.distances[0, :, NEAREST] / typical[:, None])
    order = np.argsort(distances)
    # If two classes contain it, neither is raised.
    limit = np.fmin.reduce([_DUPLICATE_DISTANCE, *(distances[order[1:2]] / 20 + 1e-9)])
    if distances[order[0]] < limit:
        logits[order[0]] += (np.ptp(logits) + 10) * (1 - distances[order[0]] / limit) ** 2
    return logits
