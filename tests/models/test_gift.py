"""GIFT's Algorithm 1 and its variants."""

import math

import numpy as np
import pytest
from scipy.special import logsumexp

from rangesight.drivers import sim
from rangesight.models.channels import CHANNELS, gift
from rangesight.models.channels.gift_variants import VARIANTS, get_mixture
from rangesight.models.region import Region
from rangesight.models.view import View, cut_out


@pytest.fixture(scope="module")
def views():
    frames = [frame for *_, frame in sim.views(instances=1, views=1, masks=True)]
    return [View(cut_out(frame, Region.from_mask(frame.mask))) for frame in frames]


def test_pool_and_bind_matches_equations_6_and_7():
    """Equations 6 and 7, written out pixel by pixel."""
    size, bin_px, span = 20, 4, 3
    votes = np.random.default_rng(0).random((size, size, 2), np.float32)

    def f(z):
        near, far = (math.exp(-0.5 * (d * math.e / bin_px) ** 2) for d in (z, abs(z) - bin_px))
        return near / (near + far) if abs(z) <= bin_px else 0

    def cell(i, j):
        y, x = (bin_px * (n + 0.5) - 0.5 for n in (i, j))
        return sum(f(v - y) * f(u - x) * votes[v, u] for v, u in np.ndindex(size, size))

    grid = gift.pool_and_bind(votes, bin_px, span)
    assert grid.get_descriptors().shape == (size // bin_px - span + 1,) * 2 + (2 * span**2,)
    expected = np.array([cell(1 + i, 2 + j) for i, j in np.ndindex(span, span)]).T.ravel()
    assert grid.lengths[1, 2] == pytest.approx(np.linalg.norm(expected), rel=1e-4)
    assert grid.get_descriptors()[1, 2] == pytest.approx(
        expected / np.linalg.norm(expected), rel=1e-4
    )


def test_train_mixture_maximises_the_likelihood_of_sigma():
    rng = np.random.default_rng(0)
    pixels = (np.eye(4)[rng.integers(4, size=(60, 60))] + rng.normal(0, 0.15, (60, 60, 4))).astype(
        np.float32
    )
    means, sigma = gift.train_mixture(
        [gift.FeatureMap(pixels, np.ones((60, 60)))], codeword_count=4
    )
    squares = np.square(pixels.reshape(-1, 1, 4) - means).sum(axis=2)

    def likelihood(deviation):
        return logsumexp(-squares / (2 * deviation**2), axis=1).mean() - 4 * np.log(deviation)

    assert likelihood(sigma) > max(likelihood(sigma * 0.95), likelihood(sigma * 1.05))


def test_intensity_codewords_cover_all_gradient_orientations(views):
    """The paper's Figure 3."""
    words = get_mixture(CHANNELS["gift-ii"].learn(views), 0, 0).means.reshape(8, 3, 3)
    gradient_x = (words[:, :, 2] - words[:, :, 0]).sum(axis=1)
    gradient_y = (words[:, 2] - words[:, 0]).sum(axis=1)
    angles = np.sort(np.degrees(np.arctan2(gradient_y, gradient_x)))
    assert np.diff(angles, append=angles[0] + 360).max() < 90


@pytest.mark.parametrize(
    ("name", "dictionaries", "width"),
    [
        ("gift-ii", [(8, 9)], 128),
        ("gift-dd", [(8, 9)], 128),
        ("gift-jw", [(16, 18)], 256),
        ("gift-sw", [(8, 9), (8, 9)], 256),
        ("gift-pr-jw1", [(16, 18), (100, 144)], 900),
        ("gift-pr-sw1", [(8, 9), (8, 9), (100, 144)], 900),
        ("gift-pr-jw2", [(8, 9), (8, 9), (100, 144)], 900),
        ("gift-pr", [(8, 9), (8, 9), (50, 72), (50, 72)], 900),
    ],
)
def test_variant_codebook_shapes_follow_the_fusion_point(views, name, dictionaries, width):
    channel = CHANNELS[name]
    codebook = channel.learn(views[:3])
    assert [words.shape for key, words in codebook.items() if "means" in key] == dictionaries
    descriptors = channel.descriptors(views[3], codebook)
    assert descriptors.shape[1] == width
    assert np.linalg.norm(descriptors, axis=1) == pytest.approx(1, abs=1e-3)

    other = sim.instance("teddy bear").recoloured(sim.Finish(pattern=sim.Pattern.CHECKS))
    camera = sim.SimCamera(noise=0)
    described = []
    for sim_object in (sim.instance("teddy bear").recoloured((0.7, 0.7, 0.7)), other):
        frame, truth = sim.render([sim.Placed(sim_object)], camera)
        view = View(cut_out(frame, Region.from_mask(truth.masks[0])))
        described.append(channel.descriptors(view, codebook))
    assert np.array_equal(*described) == ("intensity" not in VARIANTS[name].sources)
