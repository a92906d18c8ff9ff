"""The fusion paper's eight kinds of object, each a family of shapes and finishes."""

import colorsys
import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from numpy.random import Generator

from ..errors import InputError
from .primitives import (
    Colour,
    Finish,
    Part,
    Pattern,
    SimObject,
    Solid,
    Vector,
    make_box_part,
    make_rod_part,
    make_sphere_part,
    make_tube_parts,
)

_DARK = Finish((0.07, 0.07, 0.08), gloss=0.3)
_WHITE = Finish((0.88, 0.88, 0.85))
_STEEL = Finish((0.6, 0.62, 0.65), gloss=0.9)
_SKIN = Finish((0.87, 0.66, 0.54))
_SIDES = (-1, 1)


def _sample_colour(rng: Generator, low: float = 0.45, high: float = 0.95) -> Colour:
    return colorsys.hsv_to_rgb(rng.random(), rng.uniform(0.3, 0.8), rng.uniform(low, high))


def _sample_print(rng: Generator, gloss: float = 0.0) -> Finish:
    """Any kind can carry any print, so that a print alone does not identify the kind."""
    ink = _sample_colour(rng, 0.15, 0.4) if rng.random() < 0.5 else _WHITE.colour
    return Finish(_sample_colour(rng), Pattern(rng.integers(5)), ink, rng.uniform(2, 4.5), gloss)


def _make_arc(centre: Vector, out: Vector, along: Vector) -> list[Vector]:
    """Return points on half an ellipse, for a handle."""
    return [
        tuple(centre + np.multiply(out, math.sin(angle)) + np.multiply(along, math.cos(angle)))
        for angle in np.linspace(0, math.pi, 6)
    ]


def _build_cup(rng: Generator) -> list[Part]:
    radius, height = rng.uniform(0.036, 0.05), rng.uniform(0.075, 0.115)
    foot = radius * rng.uniform(0.68, 1.0)
    glaze = _sample_print(rng, rng.uniform(0.2, 0.8))
    plain = Finish(glaze.colour, gloss=glaze.gloss)
    handle = _make_arc(
        ((radius + foot) / 2 - 0.002, 0, height * 0.54),
        (rng.uniform(0.026, 0.038), 0, 0),
        ((radius - foot) * 0.3, 0, height * 0.3),
    )
    return [
        make_rod_part((0, 0, 0), (0, 0, height), foot, glaze, radius, Solid.BOWL),
        *make_tube_parts(handle, rng.uniform(0.005, 0.007), plain),
    ]


def _build_bottle(rng: Generator) -> list[Part]:
    radius, neck = rng.uniform(0.026, 0.04), rng.uniform(0.011, 0.016)
    body = rng.uniform(0.09, 0.13)
    shoulder = body + rng.uniform(0.02, 0.045)
    top = shoulder + rng.uniform(0.012, 0.035)
    # Glass returns little light except by specular reflection.
    wall = Finish(
        _sample_colour(rng, *((0.2, 0.35) if rng.random() < 0.3 else (0.5, 0.9))), gloss=0.8
    )
    return [
        make_rod_part((0, 0, 0), (0, 0, body), radius, wall),
        make_rod_part((0, 0, body * 0.25), (0, 0, body * 0.8), radius + 0.0006, _sample_print(rng)),
        make_sphere_part((0, 0, body), (radius, radius, (shoulder - body) * 0.7), wall),
        make_rod_part((0, 0, body), (0, 0, shoulder), radius * 0.9, wall, neck),
        make_rod_part((0, 0, shoulder), (0, 0, top), neck, wall),
        make_rod_part(
            (0, 0, top - 0.004), (0, 0, top + 0.011), neck + 0.002, Finish(_sample_colour(rng))
        ),
    ]


def _build_doll(rng: Generator) -> list[Part]:
    legs, head = rng.uniform(0.03, 0.055), rng.uniform(0.02, 0.029)
    waist = legs + rng.uniform(0.04, 0.06)
    neck = waist + rng.uniform(0.028, 0.038)
    eyes = neck + head * 0.9
    dress = _sample_print(rng)
    hair = Finish(colorsys.hsv_to_rgb(rng.uniform(0.04, 0.13), 0.75, rng.uniform(0.2, 0.8)))
    parts = [
        make_rod_part((0, 0, legs), (0, 0, waist), rng.uniform(0.028, 0.05), dress, 0.015),
        make_sphere_part(
            (0, 0, (waist + neck) / 2 - 0.003), (0.021, 0.016, 0.026), Finish(dress.colour)
        ),
        make_sphere_part((0, 0, eyes), head, _SKIN),
        make_sphere_part((0, head * 0.27, eyes + head * 0.15), head * 1.06, hair),
    ]
    for side in _SIDES:
        lift = math.radians(rng.uniform(-65, 25))
        hand = (side * (0.017 + 0.045 * math.cos(lift)), -0.01, neck + 0.045 * math.sin(lift))
        parts += make_tube_parts([(side * 0.017, 0, neck - 0.008), hand], 0.0068, _SKIN)
        parts += [
            make_rod_part((side * 0.012, 0, 0), (side * 0.01, 0, legs), 0.008, _SKIN),
            make_sphere_part((side * 0.012, -0.005, 0.006), (0.01, 0.016, 0.007), _DARK),
            make_sphere_part(
                (side * head * 0.36, -head * 0.87, eyes + head * 0.1), head * 0.15, _DARK
            ),
            make_sphere_part(
                (side * head, head * 0.4, eyes - head * 0.3), head * rng.uniform(0.3, 0.5), hair
            ),
        ]
    return parts


def _build_teddy_bear(rng: Generator) -> list[Part]:
    belly, head = rng.uniform(0.036, 0.05), rng.uniform(0.03, 0.041)
    hue, saturation, value = rng.uniform(0.05, 0.11), rng.uniform(0.3, 0.7), rng.uniform(0.5, 0.85)
    shades = [colorsys.hsv_to_rgb(hue, saturation, value * shade) for shade in (1, 0.88)]
    fur = Finish(shades[0], Pattern.BLOTCHES, shades[1], 6)
    pale = Finish(colorsys.hsv_to_rgb(hue, 0.2, 0.95))
    eyes = belly * 2.1 + head * 0.7
    parts = [
        make_sphere_part((0, 0, belly * 1.15), (belly, belly * 0.9, belly * 1.15), fur),
        make_sphere_part(
            (0, -belly * 0.45, belly * 1.1), (belly * 0.65, belly * 0.52, belly * 0.75), pale
        ),
        make_sphere_part((0, 0, eyes), (head * 1.08, head, head * 0.95), fur),
        make_sphere_part((0, -head * 0.82, eyes - head * 0.18), head * 0.42, pale),
        make_sphere_part((0, -head * 1.2, eyes - head * 0.04), head * 0.15, _DARK),
    ]
    ear, spread = head * rng.uniform(0.33, 0.46), rng.uniform(0.7, 1.2)
    for side in _SIDES:
        paw = (side * belly * 1.35, -belly * 0.5, belly * rng.uniform(1.0, 1.9))
        foot = (side * belly * spread, -belly * 1.25, belly * 0.38)
        parts += make_tube_parts([(side * belly * 0.7, 0, belly * 1.75), paw], belly * 0.31, fur)
        parts += make_tube_parts([(side * belly * 0.45, 0, belly * 0.38), foot], belly * 0.38, fur)
        parts += [
            make_sphere_part((foot[0], foot[1] - belly * 0.25, belly * 0.45), belly * 0.24, pale),
            make_sphere_part(
                (side * head * 0.78, 0, eyes + head * 0.78), (ear, ear * 0.5, ear), fur
            ),
            make_sphere_part(
                (side * head * 0.4, -head * 0.82, eyes + head * 0.33), head * 0.13, _DARK
            ),
        ]
    return parts


def _build_remote_control(rng: Generator) -> list[Part]:
    length, width, top = rng.uniform(0.1, 0.15), rng.uniform(0.04, 0.058), rng.uniform(0.02, 0.03)
    dark = rng.random() < 0.6
    grey = rng.uniform(0.18, 0.3) if dark else rng.uniform(0.65, 0.85)
    case, key = Finish((grey, grey, grey * 1.05), gloss=0.3), _WHITE if dark else _DARK
    parts = [make_box_part((0, 0, top / 2), (length, width, top), case)]
    parts += [
        make_rod_part((x, 0, 0), (x, 0, top), width / 2, case) for x in (-length / 2, length / 2)
    ]
    parts += [
        make_box_part((x, y, top), (0.009, 0.008, 0.005), key)
        for x in np.linspace(-length / 2, length * 0.15, rng.integers(4, 7))
        for y in (-width * 0.29, 0, width * 0.29)
    ]
    dial = length * 0.43
    return [
        *parts,
        make_rod_part(
            (dial, 0, 0.01), (dial, 0, top + 0.003), width * 0.3, Finish(_sample_colour(rng))
        ),
    ]


def _build_shoe(rng: Generator) -> list[Part]:
    half, width = rng.uniform(0.085, 0.11), rng.uniform(0.032, 0.041)
    sole, ankle, toe = rng.uniform(0.01, 0.02), rng.uniform(0.055, 0.1), rng.uniform(0.022, 0.033)
    upper = _sample_print(rng, rng.uniform(0, 0.4))
    plain, rubber = Finish(upper.colour), _WHITE if rng.random() < 0.7 else _DARK
    heel, tip = width - half, half - width
    instep = (0.005, 0, sole + toe * 0.7)
    parts = [
        make_box_part((0, 0, sole / 2), (2 * tip, 2 * width, sole), rubber),
        *(make_rod_part((x, 0, 0), (x, 0, sole), width, rubber) for x in (heel, tip)),
        make_sphere_part(
            (half * 0.4, 0, sole + toe * 0.2), (half * 0.59, width * 0.97, toe * 0.9), plain
        ),
        make_sphere_part(
            (-half * 0.1, 0, sole + toe * 0.3), (half * 0.75, width * 0.97, toe), plain
        ),
        make_sphere_part(instep, (half * 0.6, width * 0.85, toe * 0.85), upper, (0, 24, 0)),
        make_rod_part(
            (heel, 0, sole), (heel, 0, ankle), width * 0.97, upper, width * 0.85, Solid.BOWL
        ),
        make_rod_part((heel, 0, sole), (heel, 0, ankle - 0.01), width * 0.8, _DARK),
    ]
    for along in (-0.15, 0.03, 0.21, 0.39):
        x, z = 0.014 + along * half, instep[2] + toe * (0.88 - along**2 * 1.5) - along * half * 0.4
        parts.append(make_rod_part((x, -width * 0.45, z), (x, width * 0.45, z), 0.003, _WHITE))
    return parts


def _build_stapler(rng: Generator) -> list[Part]:
    length, width, angle = rng.uniform(0.11, 0.16), rng.uniform(0.028, 0.04), rng.uniform(7, 17)
    shell = Finish(_sample_colour(rng, 0.3, 0.9), gloss=0.6)
    hinge, z = -length * 0.41, 0.026 + math.sin(math.radians(angle)) * length * 0.41
    rotation_deg = (0, -angle, 0)
    return [
        make_box_part(
            (0, 0, 0.006), (length, width, 0.012), shell if rng.random() < 0.5 else _DARK
        ),
        make_box_part((length * 0.37, 0, 0.013), (0.022, width * 0.6, 0.003), _STEEL),
        make_box_part((hinge, 0, 0.02), (length * 0.17, width * 0.9, 0.026), shell),
        make_rod_part((hinge, -width / 2, 0.026), (hinge, width / 2, 0.026), 0.006, _STEEL),
        make_box_part((0, 0, z - 0.003), (length * 0.88, width * 0.5, 0.011), _STEEL, rotation_deg),
        make_box_part((0, 0, z + 0.008), (length * 0.95, width * 0.85, 0.012), shell, rotation_deg),
        make_sphere_part(
            (0.004, 0, z + 0.013), (length * 0.49, width * 0.46, 0.009), shell, rotation_deg
        ),
    ]


def _build_pot(rng: Generator) -> list[Part]:
    radius, height = rng.uniform(0.058, 0.08), rng.uniform(0.06, 0.105)
    wall = _STEEL if rng.random() < 0.5 else _sample_print(rng, 0.6)
    parts = [
        make_rod_part(
            (0, 0, 0), (0, 0, height), radius * rng.uniform(0.88, 1), wall, radius, Solid.BOWL
        )
    ]
    for side in _SIDES:
        centre = (side * radius * 0.93, 0, height * 0.82)
        parts += make_tube_parts(
            _make_arc(centre, (side * 0.03, 0, 0.003), (0, 0.024, 0)), 0.0055, _DARK
        )
    if rng.random() < 0.6:
        dome = rng.uniform(0.01, 0.022)
        lid = Finish(wall.colour, gloss=wall.gloss)
        parts += [
            make_sphere_part((0, 0, height), (radius * 1.04, radius * 1.04, dome), lid),
            make_sphere_part((0, 0, height + dome + 0.007), (0.013, 0.013, 0.009), _DARK),
        ]
    return parts


_BUILDERS: dict[str, Callable[[Generator], list[Part]]] = {
    "cup": _build_cup,
    "bottle": _build_bottle,
    "doll": _build_doll,
    "teddy bear": _build_teddy_bear,
    "remote control": _build_remote_control,
    "shoe": _build_shoe,
    "stapler": _build_stapler,
    "pot": _build_pot,
}
KINDS = tuple(_BUILDERS)


@lru_cache(maxsize=256)
def instance(kind: str, number: int = 0) -> SimObject:
    """Return one object of a kind; the same number always gives the same object."""
    if kind not in _BUILDERS:
        raise InputError(f"the simulator has no {kind!r}; choose from {', '.join(KINDS)}")
    rng = np.random.default_rng([KINDS.index(kind), number])
    return SimObject(kind, tuple(_BUILDERS[kind](rng)))


def make_hand(sim_object: SimObject) -> SimObject:
    """Return a hand and forearm that hold `sim_object` from behind, in its own axes."""
    y, z = sim_object.compute_extent_m((0, 1, 0)), sim_object.height_m * 0.3
    parts = [
        make_sphere_part((0.01, y + 0.016, z), (0.04, 0.018, 0.036), _SKIN),
        *make_tube_parts([(0.03, y + 0.035, z), (0.35, y + 0.4, z)], 0.027, _SKIN),
        *make_tube_parts(
            [(-0.01, y + 0.015, z + 0.015), (-0.042, y - 0.015, z + 0.02)], 0.009, _SKIN
        ),
    ]
    for lift in (-0.022, -0.005, 0.012):
        parts += make_tube_parts(
            [(0.04, y + 0.012, z + lift), (0.047, y - 0.03, z + lift)], 0.008, _SKIN
        )
    return SimObject("hand", tuple(parts))
