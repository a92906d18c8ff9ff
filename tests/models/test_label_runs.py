"""Run-length encoded labels against SciPy and NumPy."""

import numpy as np
import pytest
from scipy import ndimage

from rangesight.models.scene.segmentation.label_runs import encode_labels, find_components

SHAPES = [(1, 1), (1, 9), (9, 1), (2, 2), (37, 50)]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("connectivity", [4, 8])
@pytest.mark.parametrize("density", [0, 0.4, 0.6, 1])
def test_find_components_matches_scipy(shape, connectivity, density):
    mask = np.random.default_rng(0).random(shape) < density
    expected, count = ndimage.label(mask, np.ones((3, 3)) if connectivity == 8 else None)
    components = find_components(mask, connectivity)
    assert components.count == count + 1
    np.testing.assert_array_equal(components.paint_labels(), expected)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_label_runs_give_areas_boxes_and_masks_of_positive_labels(shape):
    rng = np.random.default_rng(1)
    image = rng.integers(-1, 4, shape, np.int32)
    mask = (rng.random((shape[0], 2 * shape[1])) < 0.5)[:, ::2]
    runs, labels = encode_labels(image, 6), np.maximum(image, 0)
    assert runs.areas.tolist() == [0, *((image == label).sum() for label in range(1, 6))]
    assert runs.count_within(mask)[2] == (mask & (image == 2)).sum()
    np.testing.assert_array_equal(runs.paint_mask(np.arange(6) == 3), image == 3)
    table = np.array([0, 2, 0, 2, 1, 1], np.int32)
    np.testing.assert_array_equal(runs.map_labels(table).paint_labels(), table[labels])
    for box, window in zip(runs.compute_boxes()[1:], ndimage.find_objects(labels, 5), strict=True):
        rows, columns = window or (slice(0, 0), slice(0, 0))
        assert box.tolist() == [columns.start, rows.start, columns.stop, rows.stop]


def test_rank_by_area_keeps_and_renumbers_the_largest_labels():
    runs = encode_labels(np.array([[1, 2, 2, 3, 3, 3]], np.int32), 4)
    assert runs.rank_by_area(2, 7).paint_labels().tolist() == [[0, 8, 8, 7, 7, 7]]
