"""Replay a recorded session through a model, and check the results that a served camera would give.

To use it, copy this file and make the two path fixtures return your own files: a model, and a
session from `rangesight record`. Unchanged, it creates both with the simulator.
"""

from pathlib import Path

import pytest

from rangesight.drivers import sim
from rangesight.drivers.formats.rangesight import Writer
from rangesight.drivers.sources import open_source
from rangesight.models import Lesson, Model
from rangesight.models.scene.follow import Follower, Scene
from rangesight.models.scene.geometry import Volume

ZONES = {"bin": Volume(min_m=(0.04, -0.2, 0.5), max_m=(0.3, 0.2, 1.0))}


@pytest.fixture(scope="module")
def model_path(tmp_path_factory: pytest.TempPathFactory) -> Path:
    path = tmp_path_factory.mktemp("model") / "parts.rsm"
    with Model.open(path, create=True) as model:
        views = sim.views(["cup", "shoe"], instances=1, views=4)
        model.teach_all(Lesson(label, frame, group=group) for label, group, frame in views)
    return path


@pytest.fixture(scope="module")
def session_path(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A cup that moves to the right at 0.2 m/s for one second."""
    path, cup = tmp_path_factory.mktemp("session") / "shift.rsr", sim.instance("cup")
    with path.open("wb") as file:
        recording = Writer(file)
        for frame, _ in sim.film(lambda time_s: [sim.Placed(cup, x_m=0.2 * time_s - 0.1)], 1):
            recording.write(frame)
    return path


@pytest.fixture(scope="module")
def scenes(model_path: Path, session_path: Path) -> list[Scene]:
    """The state after each frame. It uses the recording's own times, so it is reproducible."""
    with Model.open(model_path, read_only=True) as model:
        follower = Follower(model, zones=ZONES)
        return [follower.step(frame) for frame in open_source(session_path).frames()]


def test_cup_is_identified_once(scenes: list[Scene]) -> None:
    events = [event for scene in scenes for event in scene.events]
    assert [event.label for event in events if event.kind == "identified"] == ["cup"]


def test_cup_is_counted_in_the_bin(scenes: list[Scene]) -> None:
    assert scenes[-1].zones["bin"].by_label == {"cup": 1}


def test_cup_velocity_is_measured(scenes: list[Scene]) -> None:
    (cup,) = scenes[-1].objects
    assert cup.velocity_m_s == pytest.approx((0.2, 0, 0), abs=0.03)
