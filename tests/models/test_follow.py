"""Tracks, events and zones on simulated scenes, with a classifier whose errors are scripted.

tests/service/test_cameras.py and test_track_teaching.py use a real model.
"""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from camera_fixtures import make_prediction
from hypothesis import given
from hypothesis import strategies as st

from rangesight.drivers import Frame, InputError, sim
from rangesight.drivers.sim import Placed, SimCamera
from rangesight.models.region import Region
from rangesight.models.scene.find import SceneSettings, SegmentationResult
from rangesight.models.scene.follow import Follower
from rangesight.models.scene.geometry import Pose, Volume
from rangesight.models.scene.tracking.events import TrackEventState
from rangesight.models.scene.tracking.keyframes import select_keyframes
from rangesight.models.scene.tracking.zones import Zone

CAMERA = SimCamera()
TO_TABLE = np.linalg.inv(CAMERA.from_table)
ON_TABLE = SceneSettings(pose=Pose(TO_TABLE[:3, :3], TO_TABLE[:3, 3], "table"))
CUP, BOTTLE, BEAR = (sim.instance(kind, 0) for kind in ("cup", "bottle", "teddy bear"))
BALL = sim.sphere(0.035)


class GroundTruthClassifier:
    """Labels a region by its true object, through `relabel(frame, kind, area_px)`."""

    def __init__(self, relabel=lambda frame, kind, area_px: kind):
        self.relabel, self.truth, self.revision, self.region_count = relabel, None, 1, 0
        self._kinds = []

    def classify_regions(self, frame, regions, explain=False, screen=False):
        self.region_count += len(regions)
        return [self._classify_region(frame, region) for region in regions]

    def _classify_region(self, frame, region):
        overlaps = [mask[region.window][region.mask].sum() for mask in self.truth.masks]
        kind = self.truth.kinds[np.argmax(overlaps)] if any(overlaps) else None
        self._kinds.append(kind)
        signature = np.eye(16)[list(dict.fromkeys(self._kinds)).index(kind)]
        label = self.relabel(frame, kind, region.mask.sum())
        return make_prediction(label, self.revision, signature)


def answer_unknown(frame, kind, area_px):
    return None


def run_follower(sequence, classifier=None, settings=None, zones=None):
    classifier = classifier or GroundTruthClassifier()
    follower = Follower(classifier, settings, zones)
    scenes = []
    for frame, classifier.truth in sequence:
        scenes.append(follower.step(frame))
    return scenes


def list_events_by_track(scenes):
    events = {}
    for event in (event for scene in scenes for event in scene.events):
        detail = event.label if event.kind == "identified" else event.zone
        events.setdefault(event.track, []).append(f"{event.kind} {detail or ''}".strip())
    return list(events.values())


def find_tracks(scenes, label):
    return {o.track for scene in scenes for o in scene.objects if o.recognition.label == label}


def list_labels(scenes):
    return [sorted(o.recognition.label or "" for o in scene.objects) for scene in scenes]


def test_follower_reports_nothing_for_an_empty_scene():
    for scene in run_follower(sim.film(lambda t: [], 0.2)):
        assert (scene.objects, scene.events) == ([], [])


@pytest.mark.parametrize("depth_m", [0.0, 1.2])
def test_follower_reports_nothing_for_a_crop_without_an_object(depth_m):
    frame = Frame(np.full((90, 70), depth_m, np.float32))
    assert Follower(GroundTruthClassifier()).step(frame).objects == []


def test_follower_reports_only_the_masked_object():
    frame, truth = sim.render([Placed(CUP, -0.1), Placed(BOTTLE, 0.1)])
    assert list_labels(run_follower([(replace(frame, mask=truth.masks[1]), truth)])) == [["bottle"]]


def test_moving_objects_keep_their_ids_and_have_their_true_velocity():
    def place_objects(t):
        return [Placed(BALL, -0.15 + 0.2 * t, -0.08), Placed(CUP, 0.15 - 0.2 * t, 0.15)]

    scenes = run_follower(sim.film(place_objects, 1.5), settings=ON_TABLE)
    assert len(find_tracks(scenes, "sphere")) == len(find_tracks(scenes, "cup")) == 1
    assert sorted(list_events_by_track(scenes)) == [
        ["appeared", "identified cup"],
        ["appeared", "identified sphere"],
    ]
    for tracked in scenes[-1].objects:
        speed = 0.2 if tracked.recognition.label == "sphere" else -0.2
        assert tracked.velocity_m_s == pytest.approx((speed, 0, 0), abs=0.03)


def test_identical_objects_keep_their_ids_when_passing_each_other():
    def place_objects(t):
        return [Placed(CUP, -0.25 + 0.6 * t, -0.05), Placed(CUP, 0.25 - 0.6 * t, 0.05)]

    scenes = run_follower(sim.film(place_objects, 0.8), settings=ON_TABLE)
    lanes = [{o.track: o.recognition.position_m[1] > 0 for o in s.objects} for s in scenes]
    assert len(lanes[0]) == 2
    assert lanes[-1] == lanes[0]


def test_track_keeps_its_id_and_label_during_occlusion():
    def place_objects(t):
        return [Placed(BALL, -0.2 + 0.2 * t, 0.06), Placed(sim.box(0.14, 0.04, 0.2), 0, -0.08)]

    classifier = GroundTruthClassifier(
        lambda frame, kind, area_px: "fragment" if area_px < 200 else kind
    )
    scenes = run_follower(sim.film(place_objects, 2), classifier)
    assert sum(labels == ["box"] for labels in list_labels(scenes)) > 5
    assert list_labels(scenes)[-1] == ["box", "sphere"]
    assert len(find_tracks(scenes, "sphere")) == 1
    assert sorted(list_events_by_track(scenes)) == [
        ["appeared", "identified box"],
        ["appeared", "identified sphere"],
    ]


def test_isolated_wrong_predictions_do_not_change_the_label():
    classifier = GroundTruthClassifier(
        lambda frame, kind, area_px: "pot" if frame.number % 3 == 2 else kind
    )
    scenes = run_follower(sim.film(lambda t: [Placed(CUP, yaw_deg=90 * t)], 1.5), classifier)
    assert classifier.region_count > 8
    assert list_labels(scenes) == [["cup"]] * len(scenes)


@pytest.mark.parametrize("gap_s", [0, 0.3])
@pytest.mark.parametrize("second_label", ["bottle", None])
def test_exchanged_object_gets_a_new_track(gap_s, second_label):
    def place_objects(t):
        return [Placed(CUP)] if t < 0.4 else [Placed(BOTTLE)] * (t >= 0.4 + gap_s)

    classifier = GroundTruthClassifier(
        lambda frame, kind, area_px: second_label if kind == "bottle" else kind
    )
    scenes = run_follower(sim.film(place_objects, 1.4), classifier)
    assert not find_tracks(scenes[12:], "cup")
    new = ["appeared", "identified bottle"] if second_label else ["appeared"]
    assert list_events_by_track(scenes) == [["appeared", "identified cup", "left"], new]


def test_exchanged_object_is_not_matched_again_after_a_change_of_light():
    def render_frame(n):
        ball = sim.sphere(0.05).recoloured((0.8, 0.1, 0.1) if n < 12 else (0.1, 0.7, 0.1))
        camera = replace(CAMERA, image="colour", light=1 if n < 18 else 0.5)
        frame, truth = sim.render([Placed(ball, 0.02 * (12 <= n < 18))], camera, n)
        return replace(frame, number=n), truth

    classifier = GroundTruthClassifier(
        lambda frame, kind, area_px: "red" if frame.number < 12 else "green"
    )
    scenes = run_follower(map(render_frame, range(30)), classifier)
    assert {(o.track, o.recognition.label) for s in scenes[12:] for o in s.objects} == {
        (2, "green")
    }


@pytest.mark.parametrize("box", [(70, 54, 106, 90), (80, 64, 96, 80)], ids=["crop", "no ground"])
def test_exchanged_object_that_fills_the_frame_is_no_change_of_light(box):
    def render_frame(n):
        ball = sim.sphere(0.05).recoloured((0.8, 0.1, 0.1) if n < 8 else (0.1, 0.7, 0.1))
        frame, truth = sim.render([Placed(ball)], replace(CAMERA, image="colour"), n)
        crop = replace(frame, mask=truth.masks[0], number=n).cropped(box)
        return crop, replace(truth, masks=[crop.mask])

    classifier = GroundTruthClassifier(
        lambda frame, kind, area_px: "red" if frame.number < 8 else "green"
    )
    assert (
        list_labels(run_follower(map(render_frame, range(12)), classifier))
        == [["red"]] * 8 + [["green"]] * 4
    )


@pytest.mark.parametrize("image", ["amplitude", "colour"])
def test_dimmer_light_emits_no_event_even_if_the_prediction_changes(image):
    bright = replace(CAMERA, image=image)
    dim = replace(bright, light=0.4, lamp_deg=50)
    sequence = [sim.render([Placed(BEAR)], dim if 10 <= n < 65 else bright, n) for n in range(75)]
    sequence = [(replace(frame, number=n), truth) for n, (frame, truth) in enumerate(sequence)]
    classifier = GroundTruthClassifier(
        lambda frame, kind, area_px: "doll" if 10 <= frame.number < 65 else kind
    )
    assert list_events_by_track(run_follower(sequence, classifier)) == [
        ["appeared", "identified teddy bear"]
    ]


def test_static_scene_is_rarely_classified_until_the_revision_changes():
    classifier = GroundTruthClassifier()
    follower = Follower(classifier)
    sequence = sim.film(
        lambda t: [Placed(CUP, -0.12), Placed(BOTTLE, 0.12), Placed(BEAR, 0, 0.2)], 1
    )
    for frame, classifier.truth in sequence:
        follower.step(frame)
    assert classifier.region_count == 3 * (3 + 1), "three votes and one key frame each"
    classifier.revision, classifier.relabel = 2, lambda frame, kind, area_px: kind.upper()
    scenes = [follower.step(replace(frame, time_s=1 + n / 30)) for n in range(6)]
    assert (scenes[0].revision, scenes[1].revision) == (1, 2)
    assert list_labels(scenes)[1] == ["BOTTLE", "CUP", "TEDDY BEAR"]
    assert sorted(list_events_by_track(scenes))[0] == ["identified BOTTLE"]


def test_zone_counts_each_conveyed_object_once_under_its_final_label():
    def place_objects(t):
        objects = (CUP, BALL, CUP)
        return [Placed(item, -0.42 + 0.4 * t - 0.22 * n) for n, item in enumerate(objects)]

    classifier = GroundTruthClassifier(
        lambda frame, kind, area_px: "fragment" if area_px < 200 else kind
    )
    zones = {"gate": Volume((-0.05, -1, 0), (0.05, 1, 1))}
    scenes = run_follower(sim.film(place_objects, 4), classifier, ON_TABLE, zones)
    assert list_events_by_track(scenes) == [
        ["appeared", f"identified {kind}", "entered gate", "exited gate", "left"]
        for kind in ("cup", "sphere", "cup")
    ]
    count = scenes[-1].zones["gate"]
    assert (count.present, count.total, count.by_label) == (0, 3, {"cup": 2, "sphere": 1})


@pytest.mark.parametrize("start_m", [-0.18, -0.1])
def test_zone_counts_an_object_that_reaches_it_before_its_track_is_confirmed(start_m):
    sequence = sim.film(
        lambda t: [Placed(sim.box(0.18, 0.12, 0.09), start_m + 0.8 * t)], 0.5, fps=10
    )
    zones = {"gate": Volume((-0.03, -1, 0), (0.03, 1, 1))}
    assert run_follower(sequence, None, ON_TABLE, zones)[-1].zones["gate"].by_label == {"box": 1}


def test_camera_outage_emits_no_event():
    sequence = list(sim.film(lambda t: [Placed(CUP)], 0.6))
    sequence[9:] = [
        (replace(frame, time_s=frame.time_s + 60), truth) for frame, truth in sequence[9:]
    ]
    assert list_events_by_track(run_follower(sequence)) == [["appeared", "identified cup"]]


@pytest.mark.parametrize("sizes", [((320, 240), (176, 144)), ((176, 144), (640, 480))])
def test_objects_keep_their_tracks_when_the_resolution_changes(sizes):
    placed = [Placed(CUP, -0.12), Placed(BOTTLE, 0.12)]
    sequence = [sim.render(placed, SimCamera(size=sizes[n // 6]), n) for n in range(12)]
    assert sorted(list_events_by_track(run_follower(sequence))) == [
        ["appeared", "identified bottle"],
        ["appeared", "identified cup"],
    ]


def test_exchanged_unknown_object_gets_a_new_track():
    sequence = sim.film(lambda t: [Placed(CUP if t < 0.2 else BEAR)], 0.4)
    scenes = run_follower(sequence, GroundTruthClassifier(answer_unknown))
    assert [scene.objects[0].track for scene in scenes] == [1] * 6 + [2] * 6


def test_unknown_objects_keep_their_tracks_when_the_camera_jumps_by_their_spacing():
    def place_objects(t):
        shift_m = 0.14 * (t > 0.15)
        objects = (CUP, BOTTLE, BALL)
        return [Placed(item, 0.14 * index - 0.21 + shift_m) for index, item in enumerate(objects)]

    scenes = run_follower(sim.film(place_objects, 0.3), GroundTruthClassifier(answer_unknown))
    first, last = (sorted(scenes[i].objects, key=lambda o: o.recognition.box) for i in (0, -1))
    assert [tracked.track for tracked in first] == [tracked.track for tracked in last]
    assert find_tracks(scenes, None) == {1, 2, 3}


@pytest.mark.parametrize("is_moved_in_darkness", [False, True])
@pytest.mark.parametrize("dark_gain", [0, 0.15])
def test_label_returns_after_darkness(dark_gain, is_moved_in_darkness):
    def render_frame(number):
        is_turned = is_moved_in_darkness and number >= 10
        frame, truth = renderings[is_turned]
        gain = dark_gain if 6 <= number < 36 else 1
        return replace(frame, image=(frame.image * gain).astype(np.uint8), number=number), truth

    camera = replace(CAMERA, image="colour")
    renderings = [sim.render([Placed(BEAR, yaw_deg=yaw_deg)], camera) for yaw_deg in (0, 25)]
    classifier = GroundTruthClassifier(
        lambda frame, kind, _: None if 6 <= frame.number < 36 else kind
    )
    scenes = run_follower(map(render_frame, range(56)), classifier)
    assert list_labels(scenes)[-1] == ["teddy bear"] and scenes[-1].objects[0].is_settled
    assert list_events_by_track(scenes) == [["appeared", "identified teddy bear"]]


@pytest.mark.parametrize(("is_marked", "expected_label"), [(False, "teddy bear"), (True, "")])
def test_label_outlasts_an_untaught_side_until_the_model_changes(is_marked, expected_label):
    def render_frame(number):
        frame, truth = sim.render([Placed(BEAR, yaw_deg=4 * number)])
        mask = truth.masks[0] if is_marked else None
        return replace(frame, mask=mask, number=number, time_s=number / 4), truth

    classifier = GroundTruthClassifier(lambda frame, kind, _: kind if frame.number < 4 else None)
    follower = Follower(classifier)
    for frame, classifier.truth in map(render_frame, range(14)):
        scene = follower.step(frame)
    assert list_labels([scene]) == [[expected_label]]
    classifier.revision += 1
    assert list_labels([follower.step(frame)]) == [[""]]


def test_label_is_found_when_the_light_comes_on():
    frame, truth = sim.render([Placed(BEAR)], replace(CAMERA, image="colour"))
    sequence = [(replace(frame, image=frame.image // 4), truth)] * 20 + [(frame, truth)] * 25
    classifier = GroundTruthClassifier(
        lambda f, kind, _: kind if f.image is frame.image else "doll"
    )
    assert list_labels(run_follower(sequence, classifier))[-1] == ["teddy bear"]


def test_tracks_settle_while_new_objects_appear_in_every_frame():
    def render_frame(number):
        transients = [Placed(BALL, 0.15 * (number % 3 - 1), y_m) for y_m in (-0.12, 0.25)]
        return sim.render([Placed(CUP, -0.1, 0.05), Placed(BEAR, 0.1, 0.05), *transients])

    scene = run_follower(map(render_frame, range(7)))[-1]
    assert {o.recognition.label for o in scene.objects if o.is_settled} >= {"cup", "teddy bear"}


@pytest.mark.parametrize(("objectness", "first_frame"), [(0.95, 0), (0.6, 4), (0.3, 8)])
def test_unknown_region_is_withheld_longer_the_lower_its_objectness(objectness, first_frame):
    def propose_regions(frame, settings):
        return SegmentationResult(
            [replace(Region.from_mask(truth.masks[0]), objectness=objectness)]
        )

    classifier = GroundTruthClassifier(answer_unknown)
    frame, truth = sim.render([Placed(CUP)])
    classifier.truth = truth
    follower = Follower(classifier, proposer=propose_regions)
    tracks = [[o.track for o in follower.step(frame).objects] for _ in range(10)]
    assert tracks == [[]] * first_frame + [[1]] * (10 - first_frame)


def test_failed_frames_start_no_track():
    def raise_error(frame, kind, area_px):
        raise InputError("the frame lacks an image")

    classifier = GroundTruthClassifier(raise_error)
    follower = Follower(classifier)
    frame, classifier.truth = sim.render([Placed(CUP)])
    for _ in range(5):
        with pytest.raises(InputError):
            follower.step(frame)
    assert not any(map(follower.has_track, range(6)))
    classifier.relabel = answer_unknown
    assert [tracked.track for tracked in follower.step(frame).objects] == [1]


@given(st.lists(st.tuples(st.floats(-0.1, 0.2), st.sampled_from([None, "a", "b"])), max_size=40))
def test_zone_counts_a_track_at_most_once_on_any_path(path):
    zone, state, events = Zone("z", Volume((0, 0, 0), (0.1, 1, 1))), TrackEventState(1), []
    for x_m, label in path:
        state.update_state(label, (x_m, 0.5, 0.5))
        events += zone.update_track(state)
    events += zone.remove_track(state)
    assert [event.kind for event in events] == ["entered", "exited"] * (len(events) // 2)
    count = zone.get_count()
    assert (count.present, count.total) == (0, min(len(events), 1))
    assert count.by_label == ({state.label: 1} if events and state.label else {})


def test_zone_emits_one_entry_for_noise_on_its_boundary():
    zone, state, events = Zone("z", Volume((0, 0, 0), (1, 1, 1))), TrackEventState(1), Counter()
    for x_m in np.random.default_rng(0).normal(0, 0.003, 300):
        state.update_state("cup", (x_m, 0.5, 0.5))
        events.update(event.kind for event in zone.update_track(state))
    assert events == {"entered": 1}


@pytest.mark.parametrize(
    ("path_m", "total"),
    [
        ([(-0.01, 0.5), (0.05, 0.5), (0.11, 0.5)], 1),
        ([(0.15, 0.5), (-0.05, 0.5)], 1),
        ([(-0.05, 0.5), (0.05, 0.5), (-0.05, 0.5)], 0),
        ([(-0.05, 1.01), (0.15, 1.01)], 0),
        ([(-0.05, 0.5), (0.05, 1.1), (0.15, 0.5)], 0),
    ],
    ids=["inside for a frame", "between frames", "a stray reading", "the next lane", "round it"],
)
def test_zone_counts_an_object_that_crosses_it_between_frames(path_m, total):
    zone, state, events = Zone("z", Volume((0, 0, 0), (0.1, 1, 1))), TrackEventState(1), []
    for x_m, y_m in path_m:
        state.update_state("cup", (x_m, y_m, 0.5))
        events += zone.update_track(state)
    assert [event.kind for event in events] == ["entered", "exited"] * total
    assert (zone.get_count().present, zone.get_count().total) == (0, total)


def test_select_keyframes_ignores_a_neighbour_revealed_after_the_target_left():
    def place_objects(t):
        carton = Placed(sim.box(0.16, 0.05, 0.22), min(0.25 * t - 0.03, 0.11), -0.08)
        return [Placed(BALL, 0.13, 0.08)] + [carton] * (t < 1)

    sequence = list(sim.film(place_objects, 1.1))
    assert not sequence[29].truth.masks[0].any()
    assert max(frame.number for frame, _ in select_keyframes(frame for frame, _ in sequence)) < 30


def test_select_keyframes_finds_a_single_object_again_at_another_position():
    sequence = sim.film(
        lambda t: [Placed(CUP, -0.2) if t < 0.2 else Placed(CUP, 0.2, 0.1, 90)], 0.3
    )
    assert [frame.number for frame, _ in select_keyframes(frame for frame, _ in sequence)] == [0, 6]


def test_select_keyframes_skips_duplicates_and_neighbours():
    still = sim.film(lambda t: [Placed(BEAR)], 0.5)
    assert len(list(select_keyframes(frame for frame, _ in still))) == 1

    def place_objects(t):
        return [Placed(CUP, 0.17, 0.15)] + [Placed(BEAR, yaw_deg=240 * t)] * (t < 1.5)

    sequence = list(sim.film(place_objects, 2))
    views = list(select_keyframes(frame for frame, _ in sequence))
    assert 4 <= len(views) <= 25
    for frame, region in views:
        assert sequence[frame.number].truth.masks[1][region.window][region.mask].mean() > 0.7


def render_turning_objects(number, objects=(CUP, BOTTLE, BEAR)):
    placed = [Placed(item, 0.2 * n - 0.2, 0, 3 * number) for n, item in enumerate(objects)]
    frame, truth = sim.render(placed, seed=number)
    return replace(frame, number=number, time_s=number / 30), truth


def test_classifications_per_frame_barely_rise_when_frames_are_dropped():
    region_counts = []
    for step in (1, 3):
        classifier = GroundTruthClassifier()
        scenes = run_follower(map(render_turning_objects, range(0, 40 * step, step)), classifier)
        assert all(tracked.is_settled for tracked in scenes[-1].objects)
        region_counts.append(classifier.region_count)
    assert region_counts[1] < 1.4 * region_counts[0]


def test_exchanged_objects_lose_their_labels_at_once_when_frames_are_dropped():
    sequence = [render_turning_objects(number) for number in range(0, 48, 6)]
    sequence.append(render_turning_objects(48, (BEAR, CUP, BOTTLE)))
    objects = sorted(run_follower(sequence)[-1].objects, key=lambda o: o.recognition.box)
    assert [tracked.recognition.label for tracked in objects] == ["teddy bear", "cup", "bottle"]
