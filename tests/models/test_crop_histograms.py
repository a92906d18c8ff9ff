"""The feature-lab paper's descriptors, on shapes with known answers."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage.feature import hog as independent_hog

from rangesight.drivers import sim
from rangesight.models.channels.crop_histograms import (
    compute_hog,
    compute_normal_histogram,
    compute_shape_distribution,
    compute_sobel_normals,
    detect_canny_edges,
)
from rangesight.models.preprocessing.depth import compute_point_cloud

Y, X = np.mgrid[:128, :128].astype(np.float32)


@pytest.mark.parametrize("kind", ["cup", "teddy bear"])
def test_hog_agrees_with_scikit_image(kind):
    image = sim.view(kind, 0, 0).image[:128, 24:152].astype(np.float32)
    expected = independent_hog(image, 9, (32, 32), (2, 2), block_norm="L2-Hys")
    assert compute_hog(image).shape == (324,)
    assert compute_hog(image) == pytest.approx(expected, abs=1e-4)


@given(st.integers(0, 8), st.sampled_from([1, -1]))
def test_hog_puts_a_ramp_in_the_bin_of_its_direction(bin_, sign):
    angle = np.radians(20 * bin_ + 10)
    ramp = (sign * (X * np.cos(angle) + Y * np.sin(angle))).astype(np.float32)
    assert (compute_hog(ramp).reshape(36, 9).argmax(1) == bin_).all()


@given(st.integers(0, 3), st.integers(0, 3))
def test_normal_histogram_of_a_plane_has_one_bin_per_window(tilt_bin, azimuth_bin):
    tilt, azimuth = np.radians(22.5 * tilt_bin + 11), np.radians(90 * azimuth_bin)
    normal = np.sin(tilt) * np.cos(azimuth), np.sin(tilt) * np.sin(azimuth), -np.cos(tilt)
    x, y = X / 1000, Y / 1000
    plane = np.dstack([x, y, 2 - (normal[0] * x + normal[1] * y) / normal[2]]).astype(np.float32)
    normals = compute_sobel_normals(plane)
    assert np.abs(normals - normal).max() < 1e-3
    expected = np.tile(np.eye(16)[4 * tilt_bin + azimuth_bin], 16)
    assert compute_normal_histogram(normals) == pytest.approx(expected)


def test_sobel_normals_of_a_sphere_are_radial():
    camera = sim.SimCamera(noise=0, table=False, distance_m=0.4)
    cloud = compute_point_cloud(sim.render([sim.Placed(sim.sphere(0.05))], camera).frame)
    normals = compute_sobel_normals(cloud)
    is_valid = normals.any(2)
    assert is_valid.sum() > 2000
    assert not is_valid[cloud[..., 2] == 0].any()
    assert (normals * (cloud - (0, 0, 0.4)) / 0.05).sum(2)[is_valid].min() > 0.99


def test_shape_distribution_of_a_line_is_triangular():
    line = np.linspace((0, 0, 1), (0.3, 0, 1.4), 5000)
    mean = np.mean([compute_shape_distribution(line, seed=seed) for seed in range(60)], axis=0)
    assert mean.shape == (396,)
    for histogram, length_m in zip(np.split(mean, 2), (0.5, 0.4), strict=True):
        expected = 2 / length_m * np.linspace(1, 0, 198)
        assert np.abs(histogram - expected).mean() < 0.05 / length_m


@given(st.floats(0.2, 5))
def test_shape_distribution_depends_on_scale_only_as_a_density(factor):
    cloud = np.random.default_rng(0).random((300, 3))
    density, probabilities = (
        compute_shape_distribution(cloud),
        compute_shape_distribution(cloud, density=False),
    )
    assert compute_shape_distribution(cloud * factor + 1) == pytest.approx(
        density / factor, rel=1e-4
    )
    assert compute_shape_distribution(cloud * factor, density=False) == pytest.approx(probabilities)


def test_descriptors_are_zero_for_empty_input():
    assert not compute_hog(np.ones((1, 1), np.float32)).any()
    assert not compute_normal_histogram(np.zeros((5, 3, 3), np.float32)).any()
    assert not compute_shape_distribution(np.zeros((0, 3))).any()
    assert not detect_canny_edges(np.ones((9, 9), np.float32)).any()


def test_canny_detects_a_low_contrast_step():
    assert set(np.nonzero(detect_canny_edges(1000 + (X >= 40).astype(np.float32)))[1]) == {39}
