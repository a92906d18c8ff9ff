"""Views, augmentations and the channels that need no network, on inputs with known results."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from rangesight.drivers import Frame, InputError, Lens, sim
from rangesight.models import Channel, Model, register_channel
from rangesight.models.attention import attend
from rangesight.models.augmentation import Augmentation
from rangesight.models.channels import CHANNELS, resolve_channels
from rangesight.models.channels.histograms import compute_orientation_votes
from rangesight.models.channels.network_input import render_input
from rangesight.models.channels.pretrained import AUGMENTATIONS
from rangesight.models.channels.shape_context import compute_shape_contexts
from rangesight.models.preprocessing.undistortion import undistort_frame
from rangesight.models.view import View, cut_out


def make_plate_view(slope=0.0):
    """A plate of 0.16 x 0.08 m at 1 m, 0.2 m before a wall. Its depth grows to the right."""
    mask = np.pad(np.ones((40, 80), bool), 12)
    depth_m = np.where(mask, 1 + slope * (np.indices(mask.shape)[1] - 51.5) / 500, 1.2)
    return View(Frame(depth_m, np.full(mask.shape, 200, np.uint8), lens=Lens(500, 500), mask=mask))


def test_size_and_height_are_metric():
    size, height = (
        np.exp(CHANNELS[n].descriptors(make_plate_view(), {})[0]) for n in ("size", "height")
    )
    assert size[:4] == pytest.approx([0.16, 0.08, 0.16, 0.08], rel=0.08)
    assert height == pytest.approx([0.21], abs=0.001)


def test_size_along_a_tilted_surface_exceeds_its_silhouette():
    size = np.exp(CHANNELS["size"].descriptors(make_plate_view(slope=1), {})[0])
    assert size[2] / size[0] == pytest.approx(2**0.5, rel=0.03)


@pytest.mark.parametrize(("slope", "expected_ratio"), [(0, 0.707), (1, 1.414), (-1, 0)])
def test_viewpoint_augmentation_foreshortens_by_depth(slope, expected_ratio):
    view = make_plate_view(slope).apply_augmentation(Augmentation(viewpoint_deg=(45, 0)))
    assert view.mask.any(axis=0).sum() / 80 == pytest.approx(expected_ratio, abs=0.06)


def test_occlusion_augmentation_removes_the_stated_side():
    augmentation = Augmentation(occluded_fraction=0.25, occlusion_deg=0)
    mask = make_plate_view().apply_augmentation(augmentation).mask
    assert cv2.boundingRect(mask.astype(np.uint8)) == (12, 12, 60, 40)


@pytest.mark.parametrize("roll_deg", [-35, 20, 200])
def test_render_input_aligns_an_elongated_object_with_the_axes(roll_deg):
    view = make_plate_view()
    rolled = view.apply_augmentation(Augmentation(roll_deg=roll_deg))
    assert render_input(rolled, "masked")[1] == pytest.approx(
        render_input(view, "masked")[1], abs=0.02
    )


@given(st.integers(1, 40), st.integers(1, 400), st.floats(0, 1), st.integers(0, 99))
def test_any_region_has_finite_descriptors_and_network_inputs(height, width, valid_fraction, seed):
    rng = np.random.default_rng(seed)
    depth_m = rng.uniform(0.2, 9, (height, width)) * (rng.random((height, width)) < valid_fraction)
    image = rng.integers(0, 256, (height, width, 3), np.uint8) * np.uint8(seed % 2)
    view = View(Frame(depth_m, image, lens=Lens(300, 300), mask=rng.random(depth_m.shape) < 0.5))
    for channel in resolve_channels("geometry,height,colour,sift-di,sift-dd,shape-context"):
        stack = channel.compute_augmented_descriptors(view, {})
        assert stack is None or np.isfinite(stack).all()
    for augmentation in AUGMENTATIONS:
        mode = ("masked", "depth", "context")[seed % 3]
        assert np.isfinite(render_input(view.apply_augmentation(augmentation), mode)[1]).all()


def test_descriptors_do_not_depend_on_resolution():
    large = sim.view("doll", 0, 0, camera=sim.SimCamera((1280, 960), distortion=False), masks=True)
    options = {"dsize": None, "fx": 0.25, "fy": 0.25, "interpolation": cv2.INTER_NEAREST_EXACT}
    depth_m, mask = (cv2.resize(a, **options) for a in (large.depth_m, large.mask.view("u1")))
    small = Frame(depth_m, lens=Lens(large.lens.fx / 4, large.lens.fy / 4), mask=mask)
    for channel in resolve_channels("geometry"):
        first, second = (
            channel.descriptors(View(cut_out(f, attend(f))), {}) for f in (large, small)
        )
        assert np.square(first - second).sum() < channel.typical / 2


@pytest.fixture
def area_channel():
    def describe_area(view, _):
        return np.log([[np.count_nonzero(view.mask)]]) / 2

    yield Channel("area", describe_area, "measure", typical=0.01)
    CHANNELS.pop("area", None)


def test_registered_channel_decides_and_is_required_for_reopening(area_channel, tmp_path):
    def make_frame(side_px):
        return Frame(np.ones((60, 60)), mask=np.indices((60, 60)).max(axis=0) < side_px)

    register_channel(area_channel)
    with Model.open(tmp_path / "model.rsm", "area", create=True) as model:
        model.teach("small", make_frame(10))
        model.teach("large", make_frame(40))
        assert [model.classify(make_frame(side)).label for side in (11, 38)] == ["small", "large"]
    del CHANNELS["area"]
    with pytest.raises(InputError, match="no channel 'area'"):
        Model.open(tmp_path / "model.rsm")


@pytest.mark.parametrize("name", ["size", "default", "Area", "a,b", "a+b", ""])
def test_register_channel_rejects_taken_and_malformed_names(area_channel, name):
    with pytest.raises(InputError, match=r"channel\.name"):
        register_channel(replace(area_channel, name=name))


@pytest.mark.parametrize("direction", range(8))
def test_orientations_of_a_ramp_fall_in_its_direction_bin(direction):
    rows, columns = np.indices((9, 9), np.float32)
    ramp = columns * np.cos(direction * np.pi / 4) + rows * np.sin(direction * np.pi / 4)
    votes = compute_orientation_votes(ramp.astype(np.float32), np.ones((9, 9), np.float32), 1e3)
    assert votes[4, 4] == pytest.approx(np.eye(8)[direction], abs=1e-4)


def test_shape_context_matches_a_histogram_of_spherical_coordinates():
    points = np.random.default_rng(0).normal(0, 0.04, (3, 500)).astype(np.float32)
    radius = np.linalg.norm(points, axis=0)
    azimuth = (np.arctan2(points[1], points[0]) + np.pi / 7) % (2 * np.pi)
    edges = [[0, *0.07 * 0.5 ** (np.arange(4, -1, -1) / 2)], *np.linspace(0, [np.pi], 6).T]
    sample = np.column_stack([radius, np.arccos(-points[2] / radius), azimuth])
    expected = np.histogramdd(sample, [*edges, np.linspace(0, 2 * np.pi, 8)])[0]
    actual = compute_shape_contexts(np.zeros((1, 3), np.float32), points, 0.07)
    assert np.array_equal(actual[0], expected.ravel())


def test_depth_saliency_ignores_markings_that_intensity_saliency_follows():
    depth_m, mask = np.full((80, 80), 1.0, np.float32), np.zeros((80, 80), bool)
    mask[10:70, 10:70] = True
    plain = np.tile(np.arange(80, dtype=np.uint8), (80, 1))
    marked = plain.copy()
    marked[37:43, 37:43] = 250
    views = [View(Frame(depth_m, i, lens=Lens(500, 500), mask=mask)) for i in (plain, marked)]

    def compute_unchanged_fraction(name):
        before, after = (CHANNELS[name].descriptors(view, {}) for view in views)
        return (cdist(after, before).min(axis=1) < 0.05).mean()

    assert compute_unchanged_fraction("sift-di") > 2 * compute_unchanged_fraction("sift-ii")


@pytest.mark.parametrize("has_measured_rays", [False, True])
def test_undistort_frame_straightens_lines(has_measured_rays):
    lens = Lens(250, 250, 87.5, 71.5, (-0.85, 0.54, 0, 0))
    rays = lens.rays((144, 176))
    lens = Lens(220, 220, measured_rays=rays) if has_measured_rays else lens
    frame = Frame(1 + (rays[..., 0] > 0.3).astype(np.float32), lens=lens).cropped((110, 2, 176, 72))
    before, after = (
        (f.depth_m > 1.5).argmax(axis=1)[6:-6] for f in (frame, undistort_frame(frame))
    )
    assert np.ptp(after) <= 1 < 3 < np.ptp(before)
