"""The options that describe a fixed camera's scene, which `detect` and `replay` share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

if TYPE_CHECKING:
    from ...drivers.sources import SourceOptions
    from ...models.scene.find import SceneSettings
    from ...models.scene.geometry import Volume

PoseFile = Annotated[
    Path | None, Option(metavar="FILE", help="Give positions in the frame that `calibrate` fitted.")
]
Strictness = Annotated[
    float | None,
    Option(
        metavar="S",
        help="In (0, 1); higher answers unknown more often.",
        show_default="the model's",
    ),
]
ObjectPoseFlag = Annotated[
    bool, Option("--object-pose", help="Add each object's 6-DoF pose and its pick point.")
]
LayoutFile = Annotated[
    Path | None, Option(metavar="FILE", help="JSON with a working `volume` and `zones`.")
]
EmptySource = Annotated[
    str | None, Option("--empty-scene", metavar="SOURCE", help="The same view with nothing in it.")
]


def read_scene(
    max_range_m: float | None,
    pose: Path | None,
    layout: Path | None,
    empty: str | None,
    options: "SourceOptions",
) -> "tuple[SceneSettings, dict[str, Volume]]":
    """Return the segmentation settings and the zones."""
    from contextlib import closing

    from ...drivers.sources import open_source
    from ...models.scene.empty import EmptyScene
    from ...models.scene.find import SceneSettings
    from ...models.scene.geometry import Pose
    from ..cameras.settings import Layout
    from .replay_file import load_json

    scene_layout = load_json(Layout, layout, "a layout") if layout else Layout()
    background = None
    if empty:
        with closing(open_source(empty, options).frames()) as frames:
            background = EmptyScene.of(frames)
    return SceneSettings(
        max_range_m, scene_layout.volume, background, pose and Pose.load(pose)
    ), scene_layout.zones
