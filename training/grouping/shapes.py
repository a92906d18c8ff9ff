"""Random shapes of household objects, tools and packaging, for simulated clutter."""

import numpy as np
from numpy.random import Generator

from rangesight.drivers import sim
from rangesight.drivers.sim.primitives import (
    Finish,
    Part,
    SimObject,
    Solid,
    make_box_part,
    make_rigid_transform,
    make_rod_part,
    make_sphere_part,
    make_tube_parts,
)

_PLAIN = Finish()


def sample_object(rng: Generator) -> SimObject:
    """Return any shape, sometimes on its side or upside down."""
    weights = {
        sample_box: 6,
        _sample_can: 18,
        _sample_vessel: 23,
        sample_category_instance: 22,
        _sample_lump: 4,
        _sample_hat: 7,
        _sample_fruit: 4,
        _sample_power_tool: 4,
        _sample_pliers: 4,
        _sample_stick: 4,
        _sample_flask: 4,
    }
    sampler = list(weights)[rng.choice(len(weights), p=np.divide(list(weights.values()), 100))]
    sim_object = sampler(rng)
    if rng.random() < {"can": 0.3, "power tool": 0.6}.get(sim_object.kind, 0.08):
        return sim_object.transformed(make_rigid_transform(rotation_deg=(90, 0, 0)))
    if rng.random() < (0.2 if sim_object.kind == "vessel" else 0.03):
        return sim_object.transformed(make_rigid_transform(rotation_deg=(180, 0, 0)))
    return sim_object


def sample_box(rng: Generator) -> SimObject:
    size = rng.uniform((0.08, 0.05, 0.018), (0.3, 0.2, 0.08))[rng.permutation(3)]
    if rng.random() < 0.4:
        size = np.sort(size)[::-1]
    parts = [make_box_part((0, 0, 0), size, _PLAIN)]
    if rng.random() < 0.3:  # Packets bulge.
        parts.append(
            make_sphere_part((0, 0, 0), size * np.where(size == size.min(), 0.62, 0.5), _PLAIN)
        )
    return SimObject("box", tuple(parts))


def _sample_can(rng: Generator) -> SimObject:
    is_wide = rng.random() < 0.25
    radius, height = rng.uniform(
        *(((0.05, 0.03), (0.11, 0.12)) if is_wide else ((0.02, 0.06), (0.05, 0.26)))
    )
    parts = [
        make_rod_part((0, 0, 0), (0, 0, height), radius, _PLAIN, radius * rng.choice([1, 1, 1.15]))
    ]
    if rng.random() < 0.4:
        lid = radius * rng.choice([0.45, 0.8, 1.06])
        parts.append(
            make_rod_part(
                (0, 0, height - 0.005), (0, 0, height + rng.uniform(0.005, 0.025)), lid, _PLAIN
            )
        )
    return SimObject("can", tuple(parts))


def _revolve_profile(radii: np.ndarray, heights: np.ndarray) -> list[Part]:
    return [
        make_rod_part(
            (0, 0, heights[i]), (0, 0, heights[i + 1]), radii[i], _PLAIN, radii[i + 1], Solid.BOWL
        )
        for i in range(len(radii) - 1)
    ]


def _sample_vessel(rng: Generator) -> SimObject:
    """Return a mug, or an open vessel from a plate to a pail."""
    is_mug = rng.random() < 0.45
    low, high = (
        ((0.03, 0.065, 0.7), (0.05, 0.13, 1))
        if is_mug
        else ((0.05, 0.03, 0.35), (0.12, 0.11, 0.95))
    )
    radius, height, foot = rng.uniform(low, high)
    along = np.linspace(0, 1, 6)
    radii = radius * (foot + (1 - foot) * np.sin(along * np.pi / 2) ** rng.uniform(0.7, 1.3))
    parts = [make_rod_part((0, 0, 0), (0, 0, rng.uniform(0.003, 0.012)), radii[0], _PLAIN)]
    parts += _revolve_profile(radii, height * along ** rng.uniform(1, 1.6))
    lip = rng.uniform(0.002, 0.005 if is_mug else 0.016)
    parts += _revolve_profile(np.array([radius, radius + lip]), np.array([height, height + 0.001]))
    if is_mug:
        angles = np.linspace(0, np.pi, 5)
        loop = [
            (radii[2] + 0.035 * np.sin(t), 0, height * (0.52 + 0.3 * np.cos(t))) for t in angles
        ]
        parts += make_tube_parts(loop, 0.006, _PLAIN)
    elif rng.random() < 0.4:
        grip = rng.uniform((0.03, 0.04, 0.005), (0.04, 0.07, 0.02))
        parts += [
            make_box_part((x, 0, height - 0.01), grip, _PLAIN)
            for x in (-radius - 0.013, radius + 0.013)
        ]
    return SimObject("vessel", tuple(parts))


def sample_category_instance(rng: Generator) -> SimObject:
    """Return one of the simulator's own kinds, from instances that no test or demo uses."""
    kind = sim.KINDS[rng.integers(len(sim.KINDS))]
    return sim.instance(kind, int(rng.integers(1000, 1030))).scaled(rng.uniform(0.85, 1.4))


def _sample_lump(rng: Generator) -> SimObject:
    size = rng.uniform(0.02, 0.05)
    balls = [
        make_sphere_part(
            rng.normal(0, size * 0.5, 3),
            size * rng.uniform(0.6, 1.4, 3),
            _PLAIN,
            rng.normal(0, 60, 3),
        )
        for _ in range(rng.integers(2, 6))
    ]
    return SimObject("lump", tuple(balls))


def _sample_hat(rng: Generator) -> SimObject:
    radius, height = rng.uniform(0.06, 0.1), rng.uniform(0.06, 0.12)
    angles = np.linspace(0, 1.5, 7)
    crown = _revolve_profile(radius * np.cos(angles), height * np.sin(angles))
    peak_offset = radius * rng.choice([0, 0.7, 0.9, 1.1])
    width = radius * (rng.uniform(0.75, 1) if peak_offset else 1.5)
    brim = (width, width, rng.uniform(0.006, 0.03))
    droop = (rng.normal(0, 5), rng.uniform(0, 20) * (peak_offset > 0), 0)
    return SimObject(
        "hat", (*crown, make_sphere_part((peak_offset, 0, brim[2] + 0.005), brim, _PLAIN, droop))
    )


def _sample_fruit(rng: Generator) -> SimObject:
    return SimObject(
        "fruit",
        (
            make_sphere_part(
                (0, 0, 0), rng.uniform(0.025, 0.06) * rng.uniform(0.85, 1.2, 3), _PLAIN
            ),
        ),
    )


def _sample_power_tool(rng: Generator) -> SimObject:
    """Return a barrel on a grip, such as a drill or a hair dryer."""
    radius, length, height = rng.uniform((0.02, 0.09, 0.09), (0.035, 0.16, 0.16))
    grip_x, nose = rng.uniform(-0.3, 0) * length, length / 2 + rng.uniform(0.02, 0.06)
    parts = [
        *make_tube_parts([(-length / 2, 0, height), (length / 2, 0, height)], radius, _PLAIN),
        make_rod_part((0, 0, height), (nose, 0, height), radius * rng.uniform(0.5, 0.85), _PLAIN),
        *make_tube_parts(
            [(grip_x - 0.015, 0, 0.02), (grip_x, 0, height)], rng.uniform(0.014, 0.022), _PLAIN
        ),
    ]
    if rng.random() < 0.7:
        size = rng.uniform((0.06, 0.045, 0.025), (0.11, 0.075, 0.05))
        parts.append(make_box_part((grip_x, 0, size[2] / 2), size, _PLAIN))
    return SimObject("power tool", tuple(parts))


def _sample_pliers(rng: Generator) -> SimObject:
    """Return two crossed levers, such as pliers or a clamp."""
    radius, handle, jaw = rng.uniform((0.007, 0.07, 0.04), (0.016, 0.13, 0.08))
    spread, bow = rng.uniform(0.025, 0.07), rng.uniform(0.01, 0.035)
    parts = [make_sphere_part((0, 0, 0), (0.025, 0.025, radius * 1.2), _PLAIN)]
    for side in (-1, 1):
        path = [(-handle, side * spread, 0), (0, 0, 0), (jaw / 2, -side * bow, 0), (jaw, 0, 0)]
        parts += make_tube_parts(path, radius, _PLAIN)
    return SimObject("pliers", tuple(parts))


def _sample_stick(rng: Generator) -> SimObject:
    """Return a straight or curved tube, such as a marker or a banana."""
    radius, length = rng.uniform((0.008, 0.11), (0.02, 0.22))
    sag = rng.choice([0, rng.uniform(0.05, 0.3)]) * length
    path = [(t * length / 2, sag * t * t, 0) for t in np.linspace(-1, 1, 5)]
    return SimObject("stick", tuple(make_tube_parts(path, radius, _PLAIN)))


def _sample_flask(rng: Generator) -> SimObject:
    """Return a bottle or a jug of oval section."""
    radius, height, neck = rng.uniform((0.035, 0.1, 0.3), (0.07, 0.2, 0.6))
    top = height + radius + rng.uniform(0, 0.03)
    parts = [
        make_rod_part((0, 0, 0), (0, 0, height), radius * rng.uniform(0.8, 1.1), _PLAIN, radius),
        make_sphere_part((0, 0, height), (radius, radius, radius * rng.uniform(0.2, 1)), _PLAIN),
        make_rod_part((0, 0, height), (0, 0, top), radius * neck, _PLAIN),
    ]
    if rng.random() < 0.4:
        angles = np.linspace(0, np.pi, 5)
        path = [(radius + 0.045 * np.sin(a), 0, height * (0.6 + 0.35 * np.cos(a))) for a in angles]
        parts += make_tube_parts(path, 0.01, _PLAIN)
    return SimObject("flask", tuple(parts)).scaled((1, rng.uniform(0.55, 1), 1))
