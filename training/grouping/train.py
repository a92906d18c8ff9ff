"""Fit the pair and objectness networks of depth segmentation, on simulated clutter alone.

    python training/grouping/train.py

Run it after changing any stage from the depth grid to the features; it rewrites grouping.npz. The
pair network first learns from merges made by the ground truth, then also from its own merges,
mistakes included (DAgger, Ross et al. 2011). The objectness network learns from its partitions.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from clutter import render_clutter
from rich.progress import track
from sklearn.neural_network import MLPClassifier

from rangesight.drivers import Frame
from rangesight.models.preprocessing.depth import repair_depth
from rangesight.models.scene.find import SceneSettings, compute_roi_mask
from rangesight.models.scene.segmentation.background_filter import MIN_CELL_COUNT
from rangesight.models.scene.segmentation.depth_grid import build_depth_grid, get_grid_slices
from rangesight.models.scene.segmentation.networks import FEATURE_VERSION, WEIGHTS_PATH, Perceptron
from rangesight.models.scene.segmentation.objectness import compute_objectness_features
from rangesight.models.scene.segmentation.planes import find_planes
from rangesight.models.scene.segmentation.scene_decomposition import decompose_scene
from rangesight.models.scene.segmentation.segment_graph import SegmentGraph
from rangesight.models.scene.segmentation.segment_merging import merge_segments

SCENE_COUNT = 6500
_FEATURE_NOISE = 0.12
"""In standard deviations. It keeps a network from relying on the simulator's exactness."""
_SUBSAMPLING_WEIGHT = 25
"""Most pairs recur unchanged in every round, so lighter ones than this are subsampled."""


class Samples(NamedTuple):
    features: np.ndarray
    targets: np.ndarray
    weights: np.ndarray


@dataclass(frozen=True)
class LabelledScene:
    graph: SegmentGraph
    overlaps: np.ndarray
    """The cells that each segment shares with each true object; index 0 is none, on both axes."""

    def sum_overlaps(self, labels: np.ndarray) -> np.ndarray:
        """Return `overlaps` for the groups given by `labels`, as in `Partition.labels`."""
        overlaps = np.zeros((labels.max() + 1, self.overlaps.shape[1]))
        np.add.at(overlaps, labels, self.overlaps)
        return overlaps


def label_scene(frame: Frame, true_labels: np.ndarray) -> LabelledScene:
    grid = build_depth_grid(repair_depth(frame))
    roi_mask = compute_roi_mask(frame, grid, SceneSettings())
    scene = decompose_scene(grid, roi_mask, *find_planes(grid))
    overlaps = np.zeros((len(scene.graph.segments), true_labels.max() + 1))
    cell_labels = true_labels[get_grid_slices(grid.step)]
    np.add.at(overlaps, (scene.segment_labels[roi_mask], cell_labels[roi_mask]), 1)
    return LabelledScene(scene.graph, overlaps)


def collect_pair_samples(
    scene: LabelledScene, network: Perceptron | None, rng: np.random.Generator
) -> list[Samples]:
    """Merge by `network`, or by the ground truth in a random order; return the pairs scored."""
    samples: list[Samples] = []

    def score_pairs(pairs: np.ndarray, features: np.ndarray, labels: np.ndarray) -> np.ndarray:
        overlaps = scene.sum_overlaps(labels)
        true_labels = overlaps.argmax(axis=1)[pairs]
        is_same = true_labels[:, 0] == true_labels[:, 1]
        weights = np.sqrt(overlaps.sum(axis=1)[pairs[:, 1]]) / _SUBSAMPLING_WEIGHT
        is_kept = (rng.random(len(pairs)) < weights) & true_labels.any(axis=1)
        samples.append(Samples(features[is_kept], is_same[is_kept], weights[is_kept].clip(1)))
        if network is None:
            return np.where(is_same, rng.uniform(0, 4, len(is_same)), -1)
        return network.predict_logits(features)

    merge_segments(scene.graph, score_pairs)
    return samples


def collect_objectness_samples(scene: LabelledScene, network: Perceptron) -> list[Samples]:
    """Return the groups of the best partition, and of two finer ones."""

    def score_pairs(_pairs: np.ndarray, features: np.ndarray, _labels: np.ndarray) -> np.ndarray:
        return network.predict_logits(features)

    *previous, best = merge_segments(scene.graph, score_pairs)
    samples = []
    for partition, weight in [(best, 1.0), *((partition, 0.3) for partition in previous[1:3])]:
        overlaps = scene.sum_overlaps(partition.labels)
        unions = overlaps.sum(axis=1, keepdims=True) + overlaps.sum(axis=0) - overlaps
        is_object = (2 * overlaps > unions)[:, 1:].any(axis=1)
        is_kept = partition.graph.segments["cell_count"] >= MIN_CELL_COUNT
        features = compute_objectness_features(partition)[is_kept]
        samples.append(Samples(features, is_object[is_kept], np.full(len(features), weight)))
    return samples


def fit_network(samples: list[Samples], layer_sizes: tuple[int, ...], epochs: int) -> Perceptron:
    """Fit by Adam, average the weights of the last third of the epochs, and fold in the scaling."""
    features, targets, weights = (np.concatenate(column) for column in zip(*samples, strict=True))
    mean, deviation = features.mean(axis=0), features.std(axis=0)
    features = (features - mean) / deviation
    rng = np.random.default_rng(0)
    classifier = MLPClassifier(
        layer_sizes, alpha=0.03, batch_size=512, learning_rate_init=0.003, random_state=0
    )
    history = []
    for _ in range(epochs):
        noisy = features + _FEATURE_NOISE * rng.standard_normal(features.shape, np.float32)
        classifier.partial_fit(noisy, targets, weights, classes=[False, True])
        parameters = zip(classifier.coefs_, classifier.intercepts_, strict=True)
        history.append([np.vstack(matrix_and_bias) for matrix_and_bias in parameters])
    layers = [np.mean(layer, axis=0) for layer in zip(*history[-epochs // 3 :], strict=True)]
    layers[0][:-1] /= deviation[:, None]
    layers[0][-1] -= mean @ layers[0][:-1]
    return Perceptron([layer.astype(np.float32) for layer in layers])


def train_networks(scenes: Sequence[LabelledScene]) -> dict[str, Perceptron]:
    rng = np.random.default_rng(0)
    samples, network = [], None
    for epochs in (6, 30):
        samples += [s for scene in scenes for s in collect_pair_samples(scene, network, rng)]
        network = fit_network(samples, (64, 32), epochs)
    samples = [s for scene in scenes for s in collect_objectness_samples(scene, network)]
    return {"pair": network, "objectness": fit_network(samples, (32, 16), 30)}


def save_networks(networks: dict[str, Perceptron]) -> None:
    layers = {
        f"{name}_layer_{index}": layer
        for name, network in networks.items()
        for index, layer in enumerate(network.layers)
    }
    np.savez(WEIGHTS_PATH, feature_version=FEATURE_VERSION, **layers)


if __name__ == "__main__":
    seeds = track(range(SCENE_COUNT), "Simulating")
    save_networks(train_networks([label_scene(*render_clutter(seed)) for seed in seeds]))
