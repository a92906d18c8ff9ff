"""Teaching from a track, through a real server with the default channels."""

import csv
import math
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

import pytest
from camera_fixtures import PUSHED, URL, push_frames, render_frame
from requirements import get_dataset_path
from server_fixtures import create_taught_model, serve, wait_until

from rangesight.drivers import sim
from rangesight.drivers.sources import open_source
from rangesight.service.cameras import frame_buffer

EMPTY = render_frame()


def render_bear(yaw_deg=0, seed=0):
    return render_frame(("teddy bear", 0, yaw_deg), seed=seed)


class Operator:
    """Shows frames to the camera, and makes the requests that the console makes."""

    def __init__(self, server):
        self.http, self.model = server.http, server.context.model
        self.camera = server.context.cameras["a"]

    def show_frames(self, frames):
        return push_frames(self.camera, frames).scene.objects

    def select_track(self, track):
        """Return the number of the newest frame, which is kept for teaching `track`."""
        frame_number = self.http.get(f"{URL}/result?after=0").json()["frame"]
        self.http.get(f"{URL}/tracks/{track}?frame={frame_number}").raise_for_status()
        return frame_number

    def teach_track(self, track, label, seconds=0, **fields):
        request = {"label": label, "seconds": seconds, **fields}
        return self.http.post(f"{URL}/tracks/{track}/teach", json=request)

    def get_progress(self, track):
        return self.http.get(f"{URL}/tracks/{track}/teach").json()

    @contextmanager
    def start_teaching(self, track, label, **fields):
        with ThreadPoolExecutor() as pool:
            response = pool.submit(self.teach_track, track, label, 60, max_views=100, **fields)
            try:
                wait_until(lambda: self.get_progress(track).get("example_ids") or response.done())
                yield response
            finally:
                self.http.delete(f"{URL}/tracks/{track}/teach")

    def count_examples(self):
        return {
            info.label: len(self.model.list_examples(info.label)) for info in self.model.classes()
        }


@pytest.fixture(autouse=True)
def disable_frame_timeout(monkeypatch):
    monkeypatch.setattr(frame_buffer, "FRAME_TIMEOUT_S", math.inf)


@pytest.fixture
def operator(tmp_path):
    with serve(create_taught_model(tmp_path), cameras=PUSHED) as server:
        yield Operator(server)


def test_selected_view_is_taught_after_its_object_was_exchanged(operator):
    (bear,) = operator.show_frames([render_bear()] * 4)
    frame_number = operator.select_track(bear.track)
    operator.show_frames([render_frame(("bottle", 0))] * 12)
    thumbnail = operator.http.get(f"{URL}/tracks/{bear.track}/thumbnail?frame={frame_number}")
    assert thumbnail.content[:2] == b"\xff\xd8"
    assert operator.teach_track(bear.track, "bear").status_code == 404
    assert "has expired" in operator.teach_track(bear.track, "bear", frame=999).json()["detail"]
    assert operator.teach_track(bear.track, "", frame=frame_number).status_code == 422

    result = operator.teach_track(bear.track, "bear", 60, frame=frame_number).json()
    assert (len(result["example_ids"]), result["stop_reason"]) == (1, "track_lost")
    assert operator.model.classify(render_bear(10, seed=1)).label == "bear"


def test_views_are_reported_while_gathered_and_undone_together(operator):
    (bear,) = operator.show_frames([render_bear()] * 4)
    before, yaws_deg = operator.count_examples(), iter(range(5, 3600, 5))
    with operator.start_teaching(bear.track, "bear") as response:
        assert operator.teach_track(bear.track, "other").status_code == 409
        while len(operator.get_progress(bear.track)["example_ids"]) < 3:
            operator.show_frames([render_bear(next(yaws_deg) % 360)])
        operator.show_frames([render_frame(("bottle", 0))] * 10)
        result = response.result().json()
    assert (result["stop_reason"], result["added_ids"]) == ("track_lost", result["example_ids"])
    assert operator.model.classify(render_frame(("bottle", 0), seed=1)).label is None
    operator.http.post("/v1/model/undo").raise_for_status()
    assert operator.count_examples() == before


@pytest.mark.parametrize("has_left", [False, True], ids=["same track", "new track"])
def test_correction_moves_the_conflicting_views_undoably(operator, has_left):
    before = operator.count_examples()
    for yaws_deg in ([0] * 4, range(5, 45, 5)):
        (bear,) = operator.show_frames(map(render_bear, yaws_deg))
        operator.teach_track(bear.track, "baer")
    operator.show_frames([EMPTY] * 10 * has_left)
    (bear,) = operator.show_frames([render_bear(40 if has_left else 45, seed=1)] * 4)

    result = operator.teach_track(bear.track, "bear").json()
    assert [moved["from_label"] for moved in result["moved"]] == ["baer"] * 2
    assert operator.count_examples() == before | {"bear": 3}
    for yaw_deg in (35, 30, 25, 20, 15, 10, 5):
        (bear,) = operator.show_frames([render_bear(yaw_deg, seed=2)])
        assert bear.recognition.label == "bear"
    operator.http.post("/v1/model/undo", params={"change_id": result["change_id"]})
    assert operator.count_examples() == before | {"baer": 2}


def test_correction_leaves_the_examples_of_a_similar_object(operator):
    first, second = (sim.render([sim.Placed(sim.instance("teddy bear", n))]).frame for n in (0, 1))
    for frame, label in ((first, "first"), (second, "second")):
        (bear,) = operator.show_frames([EMPTY] * 10 + [frame] * 4)
        assert operator.teach_track(bear.track, label).json()["moved"] == []


def test_only_the_selected_bowl_is_taught_when_frames_are_dropped(tmp_path):
    directory = get_dataset_path("data/walk")
    frames = list(open_source(directory).frames())
    with (directory / "boxes.csv").open() as file:
        bowl_boxes = {
            int(row["frame"]) - 1: [int(row[side]) for side in ("left", "top", "right", "bottom")]
            for row in csv.DictReader(file)
            if row["category"] == "bowl"
        }

    def shows_bowl(result, track):
        left, top, right, bottom = result.get_object(track).recognition.box
        box = bowl_boxes.get(int(result.scene.frame.name), [0] * 4)
        return box[0] < (left + right) / 2 < box[2] and box[1] < (top + bottom) / 2 < box[3]

    with serve(tmp_path / "new.rsm", channels="default", cameras=PUSHED) as server:
        operator, results = Operator(server), {}
        operator.camera.subscribe(lambda result: results.update({result.time_s: result}))
        frames = [replace(frame, name=str(index)) for index, frame in enumerate(frames)]
        objects = operator.show_frames(frames[24:28])
        (track,) = (o.track for o in objects if shows_bowl(operator.camera.latest, o.track))
        with operator.start_teaching(track, "bowl", frame=operator.select_track(track)) as response:
            operator.show_frames(frames[index % 60] for index in range(27, 90, 6))
        assert response.result().is_success
        examples = operator.model.list_examples("bowl")
    assert all(shows_bowl(results[example.time_s], track) for example in examples)
    tracked_results = [result for result in results.values() if result.get_object(track)]
    assert len(tracked_results) > 6 and all(shows_bowl(r, track) for r in tracked_results)
