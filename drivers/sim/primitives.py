"""Simulated objects: a few solids each, standing on z = 0 with z up, in metres."""

from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property

import cv2
import numpy as np

Colour = tuple[float, float, float]
"""Red, green and blue reflectance, from 0 to 1."""
Vector = tuple[float, float, float]


class Solid(IntEnum):
    """Unit solids, each filling the cube from -1 to 1. Round ones have z as their axis."""

    BALL = 0
    BOX = 1
    CONE = 2
    BOWL = 3
    """A cone that is open at the top."""


class Pattern(IntEnum):
    PLAIN = 0
    STRIPES = 1
    CHECKS = 2
    DOTS = 3
    BLOTCHES = 4
    GRAIN = 5


@dataclass(frozen=True)
class Finish:
    """A surface: `pattern` is drawn in `ink` over `colour`, `repeats` times across a part."""

    colour: Colour = (0.7, 0.7, 0.7)
    pattern: Pattern = Pattern.PLAIN
    ink: Colour = (0.2, 0.2, 0.2)
    repeats: float = 4.0
    gloss: float = 0.0


@dataclass(frozen=True, eq=False)
class Part:
    solid: Solid
    transform: np.ndarray
    """From the unit solid to the object's axes, (4, 4)."""
    finish: Finish
    taper: float = 1.0
    """A cone's top radius over its bottom radius."""


@dataclass(frozen=True, eq=False)
class SimObject:
    kind: str
    parts: tuple[Part, ...]

    @cached_property
    def transforms(self) -> np.ndarray:
        return np.array([part.transform for part in self.parts])

    @cached_property
    def surfaces(self) -> np.ndarray:
        """One row per part, in the order that the ray caster reads."""
        return np.array(
            [
                (p.solid, p.taper, f.pattern, f.repeats, f.gloss, *f.colour, *f.ink)
                for p in self.parts
                for f in [p.finish]
            ]
        )

    @property
    def height_m(self) -> float:
        """The height of its top: the `z_m` of an object stacked on it."""
        return self.compute_extent_m((0, 0, 1))

    def compute_extent_m(self, direction: Vector) -> float:
        """Return its extent along a unit vector, treating cones as cylinders."""
        rows, solids = np.array(direction) @ self.transforms[:, :3], self.surfaces[:, 0]
        x, y, z = np.abs(rows[:, :3].T)
        extents = np.select(
            [solids == Solid.BALL, solids == Solid.BOX],
            [np.sqrt(x * x + y * y + z * z), x + y + z],
            np.hypot(x, y) + z,
        )
        return float((rows[:, 3] + extents).max())

    def scaled(self, factor: float | Vector) -> "SimObject":
        """Return it larger or smaller, by one factor or by one along each axis."""
        return self.transformed(np.diag(np.append(np.ones(3) * factor, 1)))

    def tipped(self, angle_deg: float) -> "SimObject":
        """Return it rolled about its x axis, and resting on z = 0 again."""
        rolled = self.transformed(make_rigid_transform(rotation_deg=(angle_deg, 0, 0)))
        midpoint_m = (rolled.compute_extent_m((0, 1, 0)) - rolled.compute_extent_m((0, -1, 0))) / 2
        return rolled.transformed(
            make_rigid_transform((0, -midpoint_m, rolled.compute_extent_m((0, 0, -1))))
        )

    def transformed(self, transform: np.ndarray) -> "SimObject":
        parts = tuple(replace(part, transform=transform @ part.transform) for part in self.parts)
        return SimObject(self.kind, parts)

    def recoloured(self, colour: Colour | Finish) -> "SimObject":
        """Return the same shape in one plain colour, or in one finish."""
        finish = colour if isinstance(colour, Finish) else Finish(colour)
        return SimObject(self.kind, tuple(replace(part, finish=finish) for part in self.parts))


def make_rigid_transform(
    offset_m: Vector = (0, 0, 0), rotation_deg: Vector = (0, 0, 0)
) -> np.ndarray:
    """Return the (4, 4) transform that rotates by a rotation vector, then translates."""
    transform = np.eye(4)
    transform[:3, :3] = cv2.Rodrigues(np.radians(rotation_deg))[0]
    transform[:3, 3] = offset_m
    return transform


def make_sphere_part(
    centre: Vector, radii: Vector | float, finish: Finish, rotation_deg: Vector = (0, 0, 0)
) -> Part:
    return Part(
        Solid.BALL,
        make_rigid_transform(centre, rotation_deg) * np.append(np.ones(3) * radii, 1),
        finish,
    )


def make_box_part(
    centre: Vector, size: Vector, finish: Finish, rotation_deg: Vector = (0, 0, 0)
) -> Part:
    return Part(
        Solid.BOX,
        make_rigid_transform(centre, rotation_deg) * np.append(np.divide(size, 2), 1),
        finish,
    )


def make_rod_part(
    start: Vector,
    end: Vector,
    radius: float,
    finish: Finish,
    end_radius: float | None = None,
    solid: Solid = Solid.CONE,
) -> Part:
    """Return a cylinder from `start` to `end`, or a cone if `end_radius` differs."""
    end_radius = radius if end_radius is None else end_radius
    half = np.subtract(end, start) / 2
    along = half / np.linalg.norm(half)
    across = np.cross(along, np.eye(3)[np.argmin(np.abs(along))])
    across *= max(radius, end_radius) / np.linalg.norm(across)
    transform = np.eye(4)
    transform[:3] = np.column_stack([across, np.cross(along, across), half, start + half])
    return Part(solid, transform, finish, end_radius / radius)


def make_tube_parts(path: list[Vector], radius: float, finish: Finish) -> list[Part]:
    """Return a round tube through `path`, with smooth joints."""
    rods = [make_rod_part(path[i], path[i + 1], radius, finish) for i in range(len(path) - 1)]
    return rods + [make_sphere_part(joint, radius, finish) for joint in path]


def box(length_m: float, width_m: float, height_m: float) -> SimObject:
    return SimObject(
        "box", (make_box_part((0, 0, height_m / 2), (length_m, width_m, height_m), Finish()),)
    )


def cylinder(radius_m: float, height_m: float) -> SimObject:
    return SimObject("cylinder", (make_rod_part((0, 0, 0), (0, 0, height_m), radius_m, Finish()),))


def sphere(radius_m: float) -> SimObject:
    return SimObject("sphere", (make_sphere_part((0, 0, radius_m), radius_m, Finish()),))
