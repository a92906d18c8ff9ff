"""Choosing among region hypotheses, in single frames and in streams."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from server_fixtures import create_taught_model, render_unseen_view

from rangesight.drivers import Frame
from rangesight.models import Model, Pipeline, Prediction, Region, SegmentationResult
from rangesight.models.backbones.onnx_backbone import OnnxBackbone
from rangesight.models.results import Candidate
from rangesight.models.scene.selection.hypothesis_selection import select_objects
from rangesight.models.scene.selection.occlusion import estimate_occlusion
from rangesight.models.scene.selection.stream_refinement import KeyframeRefiner

LEFT, MIDDLE, RIGHT = (Region.whole((left, 20, left + 30, 60)) for left in (10, 40, 70))
PAIR = LEFT.unite(MIDDLE)


class OverlapClassifier:
    """Rates a region by its IoU with the true objects."""

    def __init__(self, **objects):
        self.objects, self.region_count, self.revision = objects, 0, 1

    def __call__(self, regions, screen):
        self.region_count += len(regions)
        return [self.classify_region(region) for region in regions]

    def classify_region(self, region):
        iou, label = max((region.compute_iou(true), label) for label, true in self.objects.items())
        familiarity, candidates = 0.95 * iou**1.5, (Candidate(label, 1),)
        label = label if familiarity >= 0.5 else None
        return Prediction(label, 1, familiarity, candidates, self.revision, np.ones(1))


def select_boxes(classify, regions, alternatives=()):
    selected = select_objects(SegmentationResult(regions, alternatives=alternatives), classify)
    assert not any(a.region.count_overlap(b.region) for a, b in combinations(selected, 2))
    return {region.box: prediction.label for region, prediction in selected}


def test_three_fragments_merge_into_the_taught_object():
    drill = PAIR.unite(RIGHT)
    assert select_boxes(OverlapClassifier(drill=drill), [LEFT, MIDDLE, RIGHT]) == {
        drill.box: "drill"
    }


def test_split_keeps_the_untaught_remainder():
    boxes = select_boxes(OverlapClassifier(mug=LEFT), [PAIR], [LEFT, MIDDLE])
    assert boxes == {LEFT.box: "mug", MIDDLE.box: None}


def test_taught_object_does_not_absorb_an_untaught_neighbour():
    boxes = select_boxes(OverlapClassifier(box=PAIR), [PAIR, RIGHT])
    assert boxes == {PAIR.box: "box", RIGHT.box: None}


def test_unknown_alternatives_leave_the_proposals_unchanged():
    classify = OverlapClassifier(far=Region.whole((200, 0, 230, 30)))
    assert select_boxes(classify, [PAIR], [LEFT, MIDDLE, RIGHT]) == {PAIR.box: None}


def test_certain_regions_cost_no_further_classification():
    classify = OverlapClassifier(box=PAIR, mug=RIGHT)
    select_boxes(classify, [PAIR, RIGHT], [LEFT, MIDDLE])
    assert classify.region_count == 2


def test_result_has_one_revision_when_the_model_changes_between_rounds():
    classify = OverlapClassifier(box=PAIR)

    def classify_and_change(regions, screen):
        classify.revision += 1
        return classify(regions, screen)

    assert select_boxes(classify_and_change, [LEFT, MIDDLE]) == {LEFT.box: None, MIDDLE.box: None}


def test_model_joins_the_halves_of_an_unseen_view(tmp_path):
    frame = render_unseen_view("shoe")
    columns = np.indices(frame.shape)[1]
    is_left = columns < columns[frame.mask].mean()
    halves = [Region.from_mask(frame.mask & side) for side in (is_left, ~is_left)]
    with Model.open(create_taught_model(tmp_path), read_only=True) as model:
        pipeline = Pipeline(model, proposer=lambda *_: SegmentationResult(halves))
        (recognition,) = pipeline.detect(replace(frame, mask=None))
    assert recognition.label == "shoe"
    assert np.array_equal(recognition.mask, frame.mask)


@pytest.mark.parametrize(("neighbour_m", "expected"), [(1.2, 0), (0.0, 0), (0.8, 40 / 140)])
def test_occlusion_is_the_outline_fraction_beside_a_nearer_surface(neighbour_m, expected):
    depth_m = np.full((80, 120), 1.5, np.float32)
    depth_m[MIDDLE.window], depth_m[LEFT.window] = 1, neighbour_m
    assert estimate_occlusion(depth_m, MIDDLE) == pytest.approx(expected, abs=0.001)


def paint_frame(*regions):
    image = np.full((240, 320), 200, np.uint8)
    for region in regions:
        image[region.window] = 40
    return Frame(np.ones(image.shape, np.float32), image)


def refine_stream(frames, depth_regions, selected):
    """Return the boxes of each frame at ten frames a second, and the number of key frames."""
    refiner, keyframes, boxes = KeyframeRefiner(), [], []
    for index, frame in enumerate(frames):
        segmentation = refiner.refine_segmentation(
            frame,
            SegmentationResult(depth_regions),
            index / 10,
            "context",
            lambda: keyframes.append(1) or selected,
        )
        boxes.append([region.box for region in segmentation.regions])
    return boxes, len(keyframes)


def test_still_stream_keeps_the_merge_of_one_key_frame():
    boxes, keyframe_count = refine_stream([paint_frame(PAIR)] * 30, [LEFT, MIDDLE], [PAIR])
    assert (boxes[1:], keyframe_count) == ([[PAIR.box]] * 29, 1)


def test_flat_object_is_dropped_in_the_frame_in_which_it_leaves():
    boxes, _ = refine_stream([paint_frame(LEFT)] * 3 + [paint_frame()], [], [LEFT])
    assert boxes[2:] == [[LEFT.box], []]


def test_moving_camera_has_no_key_frames():
    rng = np.random.default_rng(0)
    images = rng.integers(0, 255, (20, 30, 40), np.uint8).repeat(8, 1).repeat(8, 2)
    frames = [Frame(np.ones(image.shape, np.float32), image) for image in images]
    assert refine_stream(frames, [LEFT], [PAIR]) == ([[LEFT.box]] * 20, 0)


def test_screening_spares_the_network_only_for_unlike_regions(tmp_path, monkeypatch):
    frame = render_unseen_view("cup")
    cup = Region.from_mask(frame.mask)
    background = Region.from_mask(~frame.mask)
    pass_count = 0
    compute_tokens = OnnxBackbone.compute_tokens

    def count_pass(*arguments):
        nonlocal pass_count
        pass_count += 1
        return compute_tokens(*arguments)

    with Model.open(create_taught_model(tmp_path), read_only=True) as model:
        monkeypatch.setattr(OnnxBackbone, "compute_tokens", count_pass)
        (prediction,) = model.classify_regions(frame, [background], screen=True)
        assert (prediction.label, pass_count) == (None, 0)
        (prediction,) = model.classify_regions(frame, [cup], screen=True)
        assert prediction.label == "cup"
        assert pass_count
