"""Render objects on a table through a simulated camera, with ground truth.

The table's axes: x to the camera's right, y away from it, z up, with the top at z = 0.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from ..frame import Frame
from ..lens import Lens
from . import sensor
from .object_categories import make_hand
from .primitives import Finish, Pattern, SimObject, make_box_part, make_rigid_transform
from .raycast import cast_rays
from .time_of_flight import TimeOfFlight

_WOOD = Finish((0.33, 0.29, 0.25), Pattern.GRAIN, (0.3, 0.26, 0.22), 26)
_TABLE = SimObject("table", (make_box_part((0, 0.1, -0.02), (2.0, 1.6, 0.04), _WOOD),))
_DEPTH_SCALE = 0.0001
"""Depth is quantised, as by a real camera, so that 16-bit files hold it exactly."""


@dataclass(frozen=True)
class Placed:
    sim_object: SimObject
    x_m: float = 0.0
    y_m: float = 0.0
    yaw_deg: float = 0.0
    z_m: float = 0.0
    """Height of its base: another object's `height_m` to stack it there."""
    tilt_deg: float = 0.0
    """Top towards the camera, about its base."""
    held: bool = False
    """Adds a hand and forearm behind it."""


@dataclass(frozen=True)
class SimCamera:
    """An SR4000-like camera that looks at a point `aim_m` above the table's middle."""

    size: tuple[int, int] = (176, 144)
    """Width and height. The field of view does not depend on them."""
    elevation_deg: float = 38.0
    distance_m: float = 0.75
    aim_m: float = 0.05
    light: float = 1.0
    """Less light gives a darker image and noisier depth."""
    lamp_deg: float = -30.0
    """The azimuth of the room's lamp, which affects only the colour image."""
    image: Literal["amplitude", "colour"] | None = "amplitude"
    table: bool = True
    noise: float = 1.0
    """0 gives exact depth, with no flying pixels."""
    distortion: bool = True
    focal_length: float = 230 / 176
    """In image widths. The default gives a field of view of about 44 degrees."""
    time_of_flight: TimeOfFlight | None = None
    """Systematic errors, such as `KINECT_V2`; None for none."""
    table_finish: Finish = _WOOD
    """A dark finish gives a weak and noisy return."""

    @property
    def lens(self) -> Lens:
        width, height = self.size
        focal_px = width * self.focal_length
        barrel = (-0.37, 0.17, 0.0, 0.0) if self.distortion else ()
        return Lens(focal_px, focal_px, (width - 1) / 2, (height - 1) / 2, barrel)

    @property
    def from_table(self) -> np.ndarray:
        """The (4, 4) transform from the table's axes to the optical ones."""
        tilt = make_rigid_transform((0, 0, self.distance_m), (90 + self.elevation_deg, 0, 0))
        return tilt @ make_rigid_transform((0, 0, -self.aim_m))


@dataclass(frozen=True, eq=False)
class GroundTruth:
    """The true content of a frame. Lists follow the order in which objects were placed."""

    kinds: list[str]
    masks: list[np.ndarray]
    """Each object's visible pixels, bool (H, W); empty if it is occluded."""
    table: np.ndarray
    depth_m: np.ndarray
    """Free of noise."""
    lens: Lens
    up: np.ndarray
    """The table's normal in the optical axes."""

    @property
    def centroids_m(self) -> list[np.ndarray | None]:
        """The mean of each object's visible points in the optical axes; None if it is occluded."""
        rays = self.lens.rays(self.depth_m.shape)
        points = np.dstack([rays * self.depth_m[..., None], self.depth_m])
        return [points[mask].mean(0, dtype=float) if mask.any() else None for mask in self.masks]


class Rendering(NamedTuple):
    frame: Frame
    truth: GroundTruth


def render(
    placed: Sequence[Placed],
    camera: SimCamera = SimCamera(),
    seed: int = 0,
) -> Rendering:
    """Return one frame and its ground truth. `seed` determines only the sensor's noise."""
    posed = [(p.sim_object, _compute_pose(p, p.yaw_deg)) for p in placed]
    posed += [(make_hand(p.sim_object), _compute_pose(p, 0)) for p in placed if p.held]
    posed += [(_TABLE.recoloured(camera.table_finish), np.eye(4))]
    object_indices = np.repeat(
        np.arange(len(posed)), [len(sim_object.parts) for sim_object, _ in posed]
    )
    view, lens = camera.from_table, camera.lens
    rays = lens.rays(camera.size[::-1])
    visible_parts = slice(None if camera.table else -1)
    hits = cast_rays(
        rays,
        np.concatenate([view @ pose @ sim_object.transforms for sim_object, pose in posed])[
            visible_parts
        ],
        np.concatenate([sim_object.surfaces for sim_object, _ in posed])[visible_parts],
    )

    rng = np.random.default_rng(seed)
    depth_m, image, unreliable = sensor.measure_depth(
        hits, rays, camera.light, camera.noise, camera.time_of_flight, rng
    )
    if camera.image == "colour":
        image = sensor.render_colour(hits, camera.light, camera.lamp_deg, camera.noise, rng)
    frame = Frame(
        np.rint(depth_m / _DEPTH_SCALE) * np.float32(_DEPTH_SCALE),
        image if camera.image else None,
        camera.image,
        lens,
        unreliable=unreliable,
        depth_scale=_DEPTH_SCALE,
    )
    object_index = np.append(object_indices, -1)[hits.part]
    masks = [object_index == index for index in range(len(placed))]
    kinds = [p.sim_object.kind for p in placed]
    table = object_index == len(posed) - 1
    return Rendering(frame, GroundTruth(kinds, masks, table, hits.depth_m, lens, view[:3, 2]))


def film(
    script: Callable[[float], Sequence[Placed]],
    seconds: float,
    camera: SimCamera = SimCamera(),
    fps: float = 30.0,
) -> Iterator[Rendering]:
    """Render moving objects: `script` maps a time in seconds, from 0, to the placed objects."""
    for index in range(math.ceil(seconds * fps)):
        frame, truth = render(script(index / fps), camera, seed=index)
        yield Rendering(replace(frame, time_s=index / fps, number=index), truth)


def _compute_pose(placed: Placed, yaw_deg: float) -> np.ndarray:
    placement = make_rigid_transform((placed.x_m, placed.y_m, placed.z_m), (placed.tilt_deg, 0, 0))
    return placement @ make_rigid_transform(rotation_deg=(0, 0, yaw_deg))
