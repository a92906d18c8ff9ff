"""The two small networks of depth segmentation, fitted by training/grouping/train.py."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

WEIGHTS_PATH = Path(__file__).with_name("grouping.npz")
FEATURE_VERSION = 2
"""Raise it, and refit, when the meaning or order of a pair or objectness feature changes."""


@dataclass(frozen=True, eq=False)
class Perceptron:
    """A multilayer perceptron with ReLU activations and one output."""

    layers: list[np.ndarray]
    """float32 (inputs + 1, outputs) each; the last row is the bias."""

    def predict_logits(self, features: np.ndarray) -> np.ndarray:
        """Return the log odds (n,) of `features` (n, inputs)."""
        for layer in self.layers[:-1]:
            features = np.maximum(features @ layer[:-1] + layer[-1], 0)
        return features @ self.layers[-1][:-1, 0] + self.layers[-1][-1, 0]


@cache
def load_network(name: str) -> Perceptron:
    """Return the network `name`, "pair" or "objectness", from `WEIGHTS_PATH`."""
    with np.load(WEIGHTS_PATH) as arrays:
        if (version := arrays["feature_version"]) != FEATURE_VERSION:
            raise RuntimeError(
                f"{WEIGHTS_PATH} has feature_version {version}; expected {FEATURE_VERSION}: "
                "run training/grouping/train.py"
            )
        keys = sorted(key for key in arrays.files if key.startswith(f"{name}_layer_"))
        return Perceptron([arrays[key].astype(np.float32) for key in keys])
