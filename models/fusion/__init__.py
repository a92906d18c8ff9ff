"""From the channels' distances to the classes' probabilities."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ...drivers import InputError
from .distances import DistanceTensor, FusionModel
from .log_linear import LogLinearFusion, fit_log_linear
from .o2nbnn import ClassWeights, fit_class_weights

__all__ = ["DistanceTensor", "Fusion", "FusionModel"]


@dataclass(frozen=True)
class Fusion:
    """A way to fuse, named like `blend`, `nbnn`, `onbnn` or `o2nbnn:r=2,sigmoids=off`."""

    name: str
    sigmoids: bool = False
    r: float | None = None
    pooling: bool = False

    @classmethod
    def parse(cls, text: str) -> "Fusion":
        name = text.replace(" ", "").lower()
        family, _, settings = name.partition(":")
        if family not in _FAMILIES:
            raise InputError(f"there is no fusion {text!r}: choose from {', '.join(_FAMILIES)}")
        fusion = replace(_FAMILIES[family], name=name)
        for setting in filter(None, settings.split(",")):
            key, _, value = setting.partition("=")
            if fusion.r is not None and key in ("sigmoids", "pooling") and value in ("on", "off"):
                fusion = replace(fusion, **{key: value == "on"})
            elif fusion.r is not None and key == "r" and 0 <= _parse_number(value) < math.inf:
                fusion = replace(fusion, r=float(value))
            else:
                raise InputError(
                    f"{family} has no setting {setting!r}: onbnn and o2nbnn take r=NUMBER, "
                    "and sigmoids and pooling =on or =off"
                )
        return fusion

    @property
    def is_blend(self) -> bool:
        """Whether each class's logit is independent, so classes and channels can be skipped."""
        return self.name.partition(":")[0] == "blend"

    @property
    def folds(self) -> int:
        """Few, long folds for the blend: holding out more time tests it against more drift."""
        return 3 if self.is_blend else 10

    def fit(self, tensor: DistanceTensor, truth: np.ndarray) -> FusionModel:
        """Fit to cross-validated distances and each view's class index."""
        if self.is_blend:
            return fit_log_linear(tensor, truth)
        return fit_class_weights(
            tensor, truth, sigmoids=self.sigmoids, r=self.r, pooling=self.pooling
        )

    def restore(self, arrays: dict[str, np.ndarray]) -> FusionModel:
        return LogLinearFusion(**arrays) if self.is_blend else ClassWeights(**arrays)


_FAMILIES = {
    "blend": Fusion("blend"),
    "nbnn": Fusion("nbnn"),
    "onbnn": Fusion("onbnn", r=0.0),
    "o2nbnn": Fusion("o2nbnn", sigmoids=True, r=1.0, pooling=True),
}


def _parse_number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
