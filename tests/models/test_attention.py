from dataclasses import replace

import numpy as np
import pytest
from requirements import get_dataset_path

from rangesight.drivers import Frame, InputError, sim
from rangesight.drivers.datasets import labelled_dataset
from rangesight.drivers.sim import Placed, SimCamera
from rangesight.models.attention import attend
from rangesight.models.region import Region
from rangesight.models.scene.localisation.measurement import localise_region

CAMERA = SimCamera(size=(320, 240))
CUP, CARTON = sim.instance("cup"), sim.box(0.12, 0.07, 0.1)


def compute_iou(region, mask):
    actual = region.full_mask(mask.shape)
    return (actual & mask).sum() / (actual | mask).sum()


def expand_box(mask, margin):
    left, top, right, bottom = Region.from_mask(mask).box
    return left - margin, top - margin, right + margin, bottom + margin


def test_attend_prefers_the_mask_to_the_box():
    frame, truth = sim.render([Placed(CUP, -0.12), Placed(CARTON, 0.1)])
    marked = replace(frame, mask=truth.masks[0], box=expand_box(truth.masks[1], 0))
    assert compute_iou(attend(marked), truth.masks[0]) == 1


@pytest.mark.parametrize("kind", sim.KINDS)
def test_attend_excludes_the_table_from_a_crop(kind):
    frame, truth = sim.render([Placed(sim.instance(kind), yaw_deg=40)], CAMERA)
    left, top, right, bottom = box = expand_box(truth.masks[0], 7)
    assert compute_iou(attend(frame.cropped(box)), truth.masks[0][top:bottom, left:right]) > 0.75


@pytest.mark.parametrize("which", [0, 1])
def test_attend_selects_the_boxed_object_of_a_stack(which):
    frame, truth = sim.render([Placed(sim.box(0.2, 0.15, 0.06)), Placed(CUP, z_m=0.06)], CAMERA)
    mask = truth.masks[which]
    assert compute_iou(attend(replace(frame, box=expand_box(mask, 0))), mask) > 0.75


def test_attend_prefers_a_near_central_object():
    placed = [Placed(CARTON, -0.22, 0.2), Placed(CUP, 0, -0.03), Placed(CARTON, 0.24, 0.1)]
    frame, truth = sim.render(placed)
    assert compute_iou(attend(frame), truth.masks[1]) > 0.8


def test_attend_prefers_a_held_object():
    shown = Placed(sim.instance("teddy bear"), -0.03, -0.2, z_m=0.13, held=True)
    frame, truth = sim.render([Placed(CARTON, -0.2, 0.1), shown])
    assert compute_iou(attend(frame), truth.masks[1]) > 0.8


@pytest.mark.parametrize("region", ["mask", "box"])
def test_glass_keeps_its_region_and_has_no_position(region):
    frame, truth = sim.render([Placed(CUP)], SimCamera(image=None))
    box = expand_box(truth.masks[0], 0)
    hole = Region(box, np.ones((box[3] - box[1], box[2] - box[0]), bool)).full_mask(frame.shape)
    marks = {"mask": hole} if region == "mask" else {"box": box}
    frame = replace(frame, depth_m=frame.depth_m * ~hole, unreliable=None, **marks)
    assert attend(frame).box == box
    assert localise_region(frame, attend(frame)).position_m is None


@pytest.mark.parametrize(
    ("frame", "max_range_m", "cause"),
    [
        (Frame(np.zeros((144, 176))), None, "no valid depth"),
        (Frame(np.full((9, 9), np.nan), mask=np.ones((9, 9))), None, "no valid depth"),
        (Frame(np.ones((9, 9)), mask=np.zeros((9, 9))), None, "mask is empty"),
        (Frame(np.full((9, 9), 2.0)), 1.0, "within max_range_m"),
        (Frame(np.ones((9, 9))), float("nan"), "must be a distance"),
    ],
)
def test_attend_names_the_cause_when_there_is_no_object(frame, max_range_m, cause):
    with pytest.raises(InputError, match=cause):
        attend(frame, max_range_m)


def test_attend_excludes_the_body_behind_real_hands():
    for entry in labelled_dataset.scan_dataset(get_dataset_path("data/hands/teach"))[::5]:
        frame = entry.load()
        mask = attend(frame).full_mask(frame.shape)
        nearest_m = np.percentile(frame.depth_m[frame.depth_m > 0], 1)
        hand = (frame.depth_m > 0) & (frame.depth_m < nearest_m + 0.08)
        assert mask[hand].mean() > 0.97
        assert frame.depth_m[mask].max() < nearest_m + 0.22


def test_attend_recovers_the_masks_of_real_crops():
    frames = [
        entry.load()
        for entry in labelled_dataset.scan_dataset(get_dataset_path("data/tabletop-objects/teach"))[
            ::2
        ]
    ]
    scores = [compute_iou(attend(replace(frame, mask=None)), frame.mask) for frame in frames]
    assert np.mean(scores) > 0.8


def test_object_without_depth_is_not_the_most_salient():
    placed = [Placed(CUP), Placed(CARTON.recoloured((0.1, 0.2, 0.9)), -0.19, 0.1)]
    frame, truth = sim.render(placed, replace(CAMERA, image="colour"))
    frame = replace(frame, depth_m=frame.depth_m * ~truth.masks[1], unreliable=None)
    assert attend(frame).compute_iou(Region.from_mask(truth.masks[0])) > 0.8
