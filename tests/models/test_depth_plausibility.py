from dataclasses import replace

import pytest
from files import make_depth_mm

from rangesight.drivers import InputError
from rangesight.drivers.codecs.depth_units import DepthUnits
from rangesight.models.depth_plausibility import check_depth_unit

NEAR = DepthUnits(None).frame(make_depth_mm())
FAR_VALUES = make_depth_mm() + 4000
FAR = DepthUnits(None).frame(FAR_VALUES)


def test_frame_far_beyond_examples_is_rejected():
    with pytest.raises(InputError, match=r"examples lie within 1.*--depth-scale"):
        check_depth_unit(FAR, [NEAR, NEAR])


@pytest.mark.parametrize(
    ("frame", "examples", "unread_count"),
    [
        (NEAR, [NEAR], 1),
        (DepthUnits(0.001).frame(FAR_VALUES), [NEAR], 1),
        (replace(FAR, number=1), [NEAR], 1),
        (FAR, [NEAR, FAR, NEAR], 1),
        (FAR, [], 0),
    ],
    ids=["near", "stated scale", "later frame", "distant example", "empty model"],
)
def test_plausible_frame_is_accepted_without_reading_further(frame, examples, unread_count):
    check_depth_unit(frame, iterator := iter(examples))
    assert len(list(iterator)) == unread_count
