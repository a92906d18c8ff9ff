"""The camera routes of a real server, with a real model."""

import json
import time
from dataclasses import replace

import numpy as np
import pytest
from camera_fixtures import EVERYWHERE, LEFT_HALF, PUSHED, URL, push_frames, render_frame
from requirements import get_dataset_path
from scene_fixtures import FramePusher
from server_fixtures import create_taught_model, run_cli, serve, wait_until
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from rangesight.drivers import sim
from rangesight.models.scene.geometry import Pose

CUP, EMPTY = render_frame(("cup", 0)), render_frame()


def wait_for_settled(server, *labels):
    """Return the first result whose objects are settled on exactly `labels`."""

    def get_matching_result():
        result = server.http.get(f"{URL}/result").json()
        actual = [(item["label"], item["settled"]) for item in result.get("objects", [])]
        return "objects" in result and actual == [(label, True) for label in labels] and result

    return wait_until(get_matching_result)


def receive_message(socket, message_type):
    while (message := json.loads(socket.recv(60)))["type"] != message_type:
        pass
    return message


@pytest.fixture
def server(tmp_path):
    with serve(create_taught_model(tmp_path), cameras=PUSHED) as server:
        yield server


def test_result_is_in_the_users_axes_and_after_the_requested_time(tmp_path):
    to_table = np.linalg.inv(sim.SimCamera().from_table)
    pose = Pose(to_table[:3, :3], to_table[:3, 3], "table")
    pose.save(tmp_path / "pose.json")
    frame, truth = sim.render([sim.Placed(sim.instance("cup", 0), 0.05, 0.02)])
    cameras = {"a": {"source": "push", "pose": tmp_path / "pose.json"}}
    with (
        serve(create_taught_model(tmp_path), cameras=cameras) as server,
        FramePusher(frame).push_to(server),
    ):
        wait_for_settled(server, "cup")
        after_s = time.time() + 0.2
        result = server.http.get(f"{URL}/result", params={"after": after_s, "masks": True}).json()
        assert result["time_s"] > after_s
        (cup,) = result["objects"]
        assert result["reference"] == cup["reference"] == "table"
        assert cup["position_m"] == pytest.approx(pose.apply(truth.centroids_m[0]), abs=0.01)
        assert cup["velocity_m_s"] == pytest.approx([0, 0, 0], abs=0.005)
        assert cup["mask"]["size"] == result["size"] == [144, 176]
        late = server.http.get(f"{URL}/result", params={"after": after_s + 999, "timeout_s": 0.1})
        assert late.status_code == 503
        why = server.http.get(f"{URL}/tracks/{cup['track']}").json()["why"]
        assert why["matches"][0]["label"] == "cup"


def test_camera_that_is_down_reports_it_and_serves_no_stale_result(server):
    with (
        FramePusher(CUP).push_to(server) as pusher,
        connect(f"{server.ws_url}{URL}/stream") as socket,
    ):
        track = wait_for_settled(server, "cup")["objects"][0]["track"]
        receive_message(socket, "result")
        pusher.frames = ()
        status = receive_message(socket, "status")
        assert status["state"] == "down"
        assert "no frame" in status["problem"]
        assert "objects" not in status
        (listed,) = server.http.get("/v1/cameras").json()["cameras"]
        assert (listed["state"], listed["problem"]) == ("down", status["problem"])
        for route in ("result?after=0", f"tracks/{track}"):
            response = server.http.get(f"{URL}/{route}")
            assert response.status_code == 503
            assert status["problem"] in response.json()["detail"]

        resumed_s, pusher.frames = time.time(), (CUP,)
        result = receive_message(socket, "result")
        assert result["time_s"] >= resumed_s
        assert result["objects"][0]["track"] == track


def test_slow_client_misses_frames_but_no_events_and_can_resume(server):
    with (
        connect(f"{server.ws_url}{URL}/stream?max_fps=2") as socket,
        FramePusher(CUP).push_to(server) as pusher,
    ):
        wait_for_settled(server, "cup")
        pusher.frames = (EMPTY,)
        events, frame_numbers = [], []
        while "left" not in [event["kind"] for event in events]:
            message = json.loads(socket.recv(60))
            assert not message["gap"]
            events += message["events"]
            frame_numbers += [message["frame"]] if message["type"] == "result" else []
        assert len(frame_numbers) < frame_numbers[-1] / 2
        assert [(event["number"], event["kind"], event["label"]) for event in events] == [
            (1, "appeared", None),
            (2, "identified", "cup"),
            (3, "left", "cup"),
        ]
        page = server.http.get(f"{URL}/events?after=1").json()
        assert page == {"events": events[1:], "gap": False, "last_event": 3}
        for route in ("events?after=1", "stream?after_event=1"):
            with connect(f"{server.ws_url}{URL}/{route}") as resumed:
                assert json.loads(resumed.recv(60))["events"] == events[1:]
        pusher.frames = (CUP,)
        for query, kind in (("", "appeared"), ("&label=cup", "identified")):
            page = server.http.get(f"{URL}/events?after=3&wait_s=60{query}").json()
            assert page["events"][0]["kind"] == kind


def test_stale_layout_is_refused_and_a_renamed_zone_keeps_its_total(server):
    def put_zones(etag, **zones):
        return server.http.put(f"{URL}/layout", json={"zones": zones}, headers={"If-Match": etag})

    first_etag = server.http.get(f"{URL}/layout").headers["etag"]
    second_etag = put_zones(first_etag, bin=EVERYWHERE).headers["etag"]
    assert put_zones(first_etag, tray=LEFT_HALF).status_code == 412
    assert server.http.get(URL).json()["layout_etag"] == second_etag
    assert put_zones(f"W/{second_etag}", bin=EVERYWHERE, tray=LEFT_HALF).is_success

    push_frames(server.context.cameras["a"], [CUP] * 6)
    for old, new, status in (("x", "y", 404), ("bin", "tray", 422), ("bin", "Bin #1", 200)):
        response = server.http.post(f"{URL}/zones/rename", json={"old": old, "new": new})
        assert response.status_code == status
    assert list(response.json()["zones"]) == ["Bin #1", "tray"]
    assert server.http.get(f"{URL}/totals").json()["Bin #1"]["by_label"] == {"cup": 1}
    server.http.delete(f"{URL}/totals")
    assert server.http.get(f"{URL}/totals").json()["Bin #1"]["total"] == 0


def test_empty_scene_and_working_volume_hide_objects_also_after_a_restart(tmp_path):
    model = create_taught_model(tmp_path)
    with serve(model, cameras=PUSHED) as server, FramePusher(CUP).push_to(server):
        first_track = wait_for_settled(server, "cup")["objects"][0]["track"]
        assert server.http.post(f"{URL}/empty-scene").status_code == 204
        wait_for_settled(server)
    with serve(model, cameras=PUSHED) as server:
        camera = server.context.cameras["a"]
        assert not push_frames(camera, [CUP] * 4).scene.objects
        server.http.delete(f"{URL}/empty-scene")
        assert push_frames(camera, [CUP] * 4).scene.objects[0].track > first_track
        server.http.put(f"{URL}/layout", json={"volume": EVERYWHERE | {"min_m": [0.5, -1, 0]}})
        assert not push_frames(camera, [CUP]).scene.objects


def test_recording_is_slowed_paused_and_resumed(tmp_path):
    recording = tmp_path / "recording"
    sim.write_directory(recording, [("", "", CUP), ("", "", replace(EMPTY, number=1))])
    cameras = {"a": {"source": str(recording), "speed": 0.25}, "b": {"source": "push"}}
    with serve(create_taught_model(tmp_path), cameras=cameras) as server:

        def list_object_counts():
            with connect(f"{server.ws_url}{URL}/stream") as socket:
                return {len(receive_message(socket, "result")["objects"]) for _ in range(4)}

        wait_until(lambda: server.http.get(URL).json()["frames"] > 3)
        assert server.http.get(URL).json()["fps"] < 12
        playback = server.http.patch(f"{URL}/playback", json={"paused": True}).json()
        assert playback == server.http.get(URL).json()["playback"]
        assert playback == {"speed": 0.25, "paused": True}
        list_object_counts()  # A frame may have been on its way.
        assert len(list_object_counts()) == 1
        server.http.patch(f"{URL}/playback", json={"paused": False, "speed": 1})
        wait_until(lambda: list_object_counts() == {0, 1})
        assert server.http.patch(f"{URL}/playback", json={"speed": 0}).status_code == 422
        assert "is live" in server.http.patch("/v1/cameras/b/playback", json={}).json()["detail"]


def test_invalid_requests_name_their_cause(server, tmp_path):
    assert "cameras: a" in server.http.get("/v1/cameras/b").json()["detail"]
    with pytest.raises(InvalidStatus, match="404"):
        connect(f"{server.ws_url}/v1/cameras/b/stream")
    inverted = {"zones": {"z": {"min_m": [0, 0, 1], "max_m": [1, 1, 0]}}}
    response = server.http.put(f"{URL}/layout", json=inverted)
    assert response.status_code == 422 and "must be below" in response.json()["detail"]
    assert server.http.get(f"{URL}/result?after=nan").status_code == 422
    with (
        pytest.raises(ValueError, match="camera's name"),
        serve(tmp_path / "m", cameras={"../a": PUSHED["a"]}),
    ):
        pass


def test_invalid_frame_marks_the_camera_down_until_a_valid_one(server):
    other_size = sim.render([], sim.SimCamera(size=(160, 120))).frame
    with FramePusher(EMPTY).push_to(server) as pusher:
        wait_for_settled(server)
        server.http.post(f"{URL}/empty-scene")
        pusher.frames = (other_size,)
        wait_until(lambda: "empty scene" in (server.http.get(URL).json()["problem"] or ""))
        assert server.http.get(f"{URL}/result").status_code == 503
        pusher.frames = (CUP,)
        wait_for_settled(server, "cup")


def test_real_crops_of_varying_size_stream_their_label(tmp_path):
    (tmp_path / "teach").mkdir()
    for name in ("b", "c", "l", "camera.json"):
        (tmp_path / "teach" / name).symlink_to(get_dataset_path(f"data/hands/teach/{name}"))
    assert run_cli("teach", tmp_path / "m", tmp_path / "teach").code == 0
    cameras = {"a": {"source": str(get_dataset_path("data/hands/test/b"))}}
    with (
        serve(tmp_path / "m", cameras=cameras) as server,
        connect(f"{server.ws_url}{URL}/stream") as socket,
    ):
        results = [receive_message(socket, "result") for _ in range(25)]
    frame_numbers = [result["frame"] for result in results]
    assert len({tuple(result["size"]) for result in results}) > 5
    assert frame_numbers == sorted(set(frame_numbers))
    assert sum([item["label"] for item in result["objects"]] == ["b"] for result in results) >= 22
