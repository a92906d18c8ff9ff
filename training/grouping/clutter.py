"""Random piles of simulated objects, seen by time-of-flight and structured-light sensors."""

from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator
from shapes import sample_box, sample_category_instance, sample_object

from rangesight.drivers import Frame, Lens, sim
from rangesight.drivers.sim.object_categories import make_hand
from rangesight.drivers.sim.primitives import Finish, SimObject, make_box_part, make_rigid_transform
from rangesight.drivers.sim.raycast import Hits, cast_rays
from rangesight.drivers.sim.sensor import measure_depth
from rangesight.drivers.sim.time_of_flight import find_lit_pixels

_CELL_M = 0.004
_HEIGHT_MAP_SIDE = 400
_BASELINE_M = 0.075
_TABLE = SimObject("table", (make_box_part((0, 0, -0.02), (4.0, 4.0, 0.04), Finish()),))
_WALL = SimObject("wall", (make_box_part((0, 0, 0), (8.0, 0.04, 8.0), Finish()),))


def render_clutter(seed: int) -> tuple[Frame, np.ndarray]:
    """Return a frame and each pixel's object label, uint8 (H, W), from 1 with 0 for none."""
    rng = np.random.default_rng(seed)
    is_held, is_time_of_flight = rng.random() < 0.22, rng.random() < 0.45
    distance_m = rng.triangular(0.6, 0.75, 1.5)
    if is_held:
        objects, background = _hold_object(rng), []
        elevation_deg, wall_m = rng.uniform(0, 30), rng.uniform(0.8, 2.5)
    else:
        objects = _pile_objects(
            rng, rng.integers(1, 7) if rng.random() < 0.55 else rng.integers(7, 18)
        )
        scale = rng.uniform(1.3, 2.5) if rng.random() < 0.15 else 1.0
        yaw = _rotate_about_z(rng.uniform(0, 360))
        objects, background = [o.scaled(scale).transformed(yaw) for o in objects], [_TABLE]
        elevation_deg, wall_m = min(rng.triangular(12, 30, 110), 90), scale * rng.uniform(0.7, 1.1)
        distance_m *= scale**0.7
    if rng.random() < (0.7 if is_held else 0.3):
        background.append(
            _WALL.transformed(make_rigid_transform((0, wall_m, 0), (0, 0, rng.normal(0, 15))))
        )

    if not is_time_of_flight:
        size, focal_px = (
            (640, 480),
            rng.uniform(480, 680) if rng.random() < 0.8 else rng.uniform(680, 1100),
        )
    elif rng.random() < 0.6:
        size, focal_px = (176, 144), rng.uniform(160, 250)
    else:
        size, focal_px = (512, 424), rng.uniform(350, 520)
    lens = Lens(focal_px, focal_px, (size[0] - 1) / 2, (size[1] - 1) / 2)
    camera = sim.SimCamera(elevation_deg=elevation_deg, distance_m=distance_m)
    view = _rotate_about_z(rng.normal(0, 8)) @ camera.from_table
    visible = [*objects, *background]
    if is_time_of_flight:
        visible = [
            o.recoloured((rng.uniform(0.25, 0.95) ** 2,) * 3) if rng.random() < 0.7 else o
            for o in visible
        ]
    rays = lens.rays(size[::-1])
    hits = _cast_objects(visible, view, rays)
    part_labels = np.repeat(np.arange(1, len(visible) + 1), [len(o.parts) for o in visible])
    labels = np.append(part_labels * (part_labels <= len(objects)), 0).astype(np.uint8)[hits.part]
    if not is_time_of_flight:
        depth_m, labels = _measure_structured_light(hits, labels, lens, rng)
        return Frame(depth_m, lens=lens), labels
    light = rng.uniform(0.5, 2.5) * max(distance_m, 1)
    depth_m, image, unreliable = measure_depth(hits, rays, light, 1.0, _sample_errors(rng), rng)
    frame = Frame(_add_warp(depth_m, rng), image, lens=lens, unreliable=unreliable)
    # Many drivers deliver no amplitude.
    return (frame if rng.random() < 0.75 else replace(frame, image=None, unreliable=None)), labels


def _sample_errors(rng: Generator) -> sim.TimeOfFlight | None:
    if rng.random() < 0.25:
        return None
    return sim.TimeOfFlight(
        scattering=rng.uniform(0, 0.13),
        multipath=rng.uniform(0, 0.6),
        unambiguous_range_m=rng.choice([5, 18.75]),
        illuminator_offset_m=rng.uniform(0, 0.05),
        vignetting=rng.uniform(0.3, 0.9),
        noise_correlation_px=rng.uniform(0.3, 1.3),
        min_amplitude=rng.uniform(0, 150),
    )


def _sample_smooth_noise(rng: Generator, shape: tuple[int, ...], size_px: int) -> np.ndarray:
    """Return value noise of about unit variance with features `size_px` wide, float32."""
    coarse = rng.standard_normal((shape[0] // size_px, shape[1] // size_px), np.float32)
    return cv2.resize(coarse, (shape[1], shape[0]), interpolation=cv2.INTER_LINEAR)


def _add_warp(depth_m: np.ndarray, rng: Generator) -> np.ndarray:
    """Add a smooth error of up to about 1 %, as imperfect calibration and stray light cause."""
    warp = _sample_smooth_noise(rng, depth_m.shape, depth_m.shape[0] // rng.integers(3, 9))
    return depth_m * (1 + np.float32(0.012 * rng.random() ** 4) * warp)


def _cast_objects(objects: list[SimObject], view: np.ndarray, rays: np.ndarray) -> Hits:
    transforms = np.concatenate([view @ sim_object.transforms for sim_object in objects])
    return cast_rays(rays, transforms, np.concatenate([o.surfaces for o in objects]))


def _measure_structured_light(
    hits: Hits, labels: np.ndarray, lens: Lens, rng: Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return depth and labels with ragged edges, shadows, holes and quantised disparity."""

    def sample_noise(size_px: int) -> np.ndarray:
        return _sample_smooth_noise(rng, labels.shape, size_px)

    rays = lens.rays(labels.shape)
    cosine = -(hits.normal[0] * rays[..., 0] + hits.normal[1] * rays[..., 1] + hits.normal[2])
    disparity = lens.fx * _BASELINE_M / np.where(hits.depth_m > 0, hits.depth_m, np.float32(50))
    rows, columns = np.indices(labels.shape, np.float32)
    is_valid = find_lit_pixels(columns + disparity * rng.uniform(0, 1), 0.5) & (hits.depth_m > 0)
    speckle = sample_noise(8)
    is_valid &= cosine > rng.uniform(0.1, 0.3) + 0.05 * speckle
    # A fifth of the objects are shiny or dark, and lose readings in patches.
    dropout_thresholds = np.where(rng.random(256) < 0.2, rng.uniform(0.3, 2, 256), 9)
    dropout_thresholds[0] = 9
    is_valid &= speckle + 0.6 * sample_noise(24) < dropout_thresholds.astype(np.float32)[labels]
    jitter_px = rng.uniform(0.4, 1.6)
    maps = columns + jitter_px * sample_noise(4), rows + jitter_px * sample_noise(4)
    disparity, labels, is_valid = (
        cv2.remap(layer, *maps, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)
        for layer in (disparity, labels, is_valid.view(np.uint8))
    )
    blurred = cv2.GaussianBlur(disparity, (0, 0), rng.uniform(1, 2.5))
    edge_strength = np.abs(blurred - disparity)
    is_valid &= edge_strength < rng.uniform(0.8, 4) * (1 + 0.4 * speckle)
    disparity = np.where(edge_strength < 0.35, blurred, disparity)
    disparity += rng.uniform(0.02, 0.09) * (sample_noise(4) + sample_noise(20))
    depth_m = is_valid * lens.fx * _BASELINE_M / np.maximum(np.rint(disparity * 8) / 8, 0.5)
    return _add_warp(depth_m, rng), labels


def _hold_object(rng: Generator) -> list[SimObject]:
    """Return an object and the hand that holds it, in a random orientation."""
    sim_object = sample_category_instance(rng) if rng.random() < 0.4 else sample_object(rng)
    sim_object = sim_object.transformed(_rotate_about_z(rng.uniform(0, 360)))
    hand_scale = rng.uniform(0.85, 1.3)
    hand = make_hand(sim_object.scaled(1 / hand_scale)).scaled(hand_scale)
    pose = make_rigid_transform(rotation_deg=rng.normal(0, (15, 60, 20)))
    return [sim_object.transformed(pose), hand.transformed(pose)]


def _pile_objects(rng: Generator, count: int) -> list[SimObject]:
    """Lower objects one by one onto a height map: beside, on top of, or leaning on the others."""
    height_map_m = np.zeros((_HEIGHT_MAP_SIDE, _HEIGHT_MAP_SIDE), np.float32)
    centre = _HEIGHT_MAP_SIDE // 2
    spread = min(rng.uniform(0.06, 0.1) * count**0.5 / _CELL_M, 110)
    is_aligned, box_probability = rng.random() < 0.3, rng.choice([0.15, 0.45, 0.9])
    repeat_probability = rng.choice([0, 0, 0.2, 0.8])
    objects: list[SimObject] = []
    for _ in range(count):
        if not objects or rng.random() > repeat_probability:
            upright = sample_box(rng) if rng.random() < box_probability else sample_object(rng)
        mode = rng.choice(["beside", "on", "leaning"], p=[0.58, 0.27, 0.15]) if objects else ""
        tilt = make_rigid_transform(rotation_deg=(rng.uniform(10, 55) * (mode == "leaning"), 0, 0))
        yaw_deg = 90 * rng.integers(4) + rng.normal(0, 6) if is_aligned else rng.uniform(0, 360)
        sim_object = upright.transformed(_rotate_about_z(yaw_deg) @ tilt)
        cells, bottom_m, top_m = _rasterise_footprint(sim_object)
        positions = (rng.uniform(-1, 1, (120, 2)) * spread).astype(int) + centre
        sparse_cells = positions[:, :1] + cells[0, ::3], positions[:, 1:] + cells[1, ::3]
        contact_m = height_map_m[sparse_cells] - bottom_m[::3]
        rest_m = contact_m.max(axis=1)
        lift_m = rest_m + bottom_m.min()
        if mode == "on":
            supported = (contact_m > rest_m[:, None] - 0.01).mean(axis=1)
            cost = -np.minimum(supported, 0.7) * ((lift_m > 0.001) & (lift_m < 0.2)) + lift_m * 0.01
        elif mode == "leaning":
            cost = np.abs(lift_m - 0.008)
        else:
            cost = lift_m * 1e5 + np.hypot(*(positions.T - centre)) * (rng.random() < 0.7)
        best = cost.argmin()
        footprint = positions[best, 0] + cells[0], positions[best, 1] + cells[1]
        height_map_m[footprint] = np.maximum(height_map_m[footprint], top_m + rest_m[best])
        x_m, y_m = (positions[best] - centre) * _CELL_M
        objects.append(sim_object.transformed(make_rigid_transform((x_m, y_m, rest_m[best]))))
    return objects


def _rasterise_footprint(sim_object: SimObject) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the height-map cells under an object (2, n), and its bottom and top over each."""
    far_m, half = 30.0, 70  # So far away that the projection is orthographic.
    rays = Lens(far_m / _CELL_M, far_m / _CELL_M, half, half).rays((2 * half + 1, 2 * half + 1))
    from_below = _cast_objects([sim_object], make_rigid_transform((0, 0, far_m)), rays).depth_m
    from_above = _cast_objects(
        [sim_object], make_rigid_transform((0, 0, far_m), (180, 0, 0)), rays
    ).depth_m[::-1]
    y, x = np.nonzero((from_below > 0) & (from_above > 0))
    return np.array([x - half, y - half]), from_below[y, x] - far_m, far_m - from_above[y, x]


def _rotate_about_z(angle_deg: float) -> np.ndarray:
    return make_rigid_transform(rotation_deg=(0, 0, angle_deg))
