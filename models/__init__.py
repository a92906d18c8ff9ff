"""From a frame to names and positions. This module exports the package's public API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .attention import attend as attend
    from .channels import register_channel as register_channel
    from .channels.channel import Channel as Channel
    from .channels.channel import Sight as Sight
    from .channels.channel import unit as unit
    from .exchange.directories import open_teaching_set as open_teaching_set
    from .mesh import Mesh as Mesh
    from .mesh.loading import load_mesh as load_mesh
    from .model import Model as Model
    from .parallelism import limit_native_threads as limit_native_threads
    from .pipeline import Pipeline as Pipeline
    from .region import Region as Region
    from .results import Prediction as Prediction
    from .results import Recognition as Recognition
    from .scene.empty import EmptyScene as EmptyScene
    from .scene.find import SceneSettings as SceneSettings
    from .scene.find import SegmentationResult as SegmentationResult
    from .scene.follow import Follower as Follower
    from .scene.follow import Scene as Scene
    from .scene.geometry import Pose as Pose
    from .scene.geometry import Volume as Volume
    from .storage.example_repository import Lesson as Lesson
    from .storage.example_repository import TeachResult as TeachResult
    from .storage.history import Change as Change
    from .storage.history import ConflictError as ConflictError
    from .view import View as View
    from .view import cut_out as cut_out

_EXPORTS = {
    ".attention": ("attend",),
    ".channels": ("register_channel",),
    ".channels.channel": ("Channel", "Sight", "unit"),
    ".exchange.directories": ("open_teaching_set",),
    ".mesh": ("Mesh",),
    ".mesh.loading": ("load_mesh",),
    ".model": ("Lesson", "Model"),
    ".parallelism": ("limit_native_threads",),
    ".pipeline": ("Pipeline",),
    ".region": ("Region",),
    ".results": ("Prediction", "Recognition"),
    ".scene.empty": ("EmptyScene",),
    ".scene.find": ("SceneSettings", "SegmentationResult"),
    ".scene.follow": ("Follower", "Scene"),
    ".scene.geometry": ("Pose", "Volume"),
    ".storage.example_repository": ("TeachResult",),
    ".storage.history": ("Change", "ConflictError"),
    ".view": ("View", "cut_out"),
}
_MODULES_BY_NAME = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_MODULES_BY_NAME)  # pyright: ignore[reportUnsupportedDunderAll]


def __getattr__(name: str) -> Any:
    # Import on first use, so that the client loads neither Numba nor ONNX Runtime.
    if name not in _MODULES_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES_BY_NAME[name], __name__), name)
