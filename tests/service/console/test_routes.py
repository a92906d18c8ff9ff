"""The console's routes and rendering, without a browser."""

import html
import json
import re
import struct
import time
from dataclasses import replace

import cv2
import httpx
import numpy as np
import pytest
from pose_fixtures import BRACKET, CAMERA, FakeStore, build_mesh, measure_objects
from scene_fixtures import FramePusher, render_scene
from server_fixtures import build_form, create_taught_model, serve, wait_until
from websockets.exceptions import ConnectionClosedError
from websockets.sync.client import connect

from rangesight.drivers import InputError, sim
from rangesight.models.pose.estimator import RegistrationPoseEstimator
from rangesight.models.scene.geometry import Pose, Volume
from rangesight.service.rendering import preview_cache
from rangesight.service.rendering.annotation import draw_annotations
from rangesight.service.rendering.wireframes import compute_volume_in_box, project_wireframe


def decode_preview(message):
    header_end = 4 + struct.unpack_from("<I", message)[0]
    jpeg = np.frombuffer(message[header_end:], np.uint8)
    return json.loads(message[4:header_end]), cv2.imdecode(jpeg, 1) if jpeg.size else None


def test_page_lists_escaped_labels_only_with_a_valid_token(tmp_path):
    label = "<script>\"&'</li>"
    with serve(create_taught_model(tmp_path), token="secret", read_token="look") as server:
        server.context.model.rename("cup", label)
        page = server.http.get("/")
        items = re.findall("<li>(.*?)</li>", page.text)
        assert [html.unescape(item) for item in items] == [label, "shoe"]
        assert "<script>" not in page.text
        assert "default-src 'none'" in page.headers["content-security-policy"]
        with httpx.Client(base_url=server.url, trust_env=False) as anonymous:
            assert "shoe" in anonymous.get("/?token=look").text
            for path in ("/", "/?token=wrong"):
                assert "shoe" not in anonymous.get(path).raise_for_status().text
            script = anonymous.get("/console/lib/api.js")
            assert script.headers["content-type"].startswith("text/javascript")
            assert anonymous.get("/console/..%2Fsettings.py").status_code == 404


def test_previews_are_encoded_on_demand_shared_and_rate_limited(server, monkeypatch):
    encoding_times_s, encode_jpeg = [], preview_cache.encode_jpeg

    def encode_jpeg_slowly(frame, layer):
        encoding_times_s.append(time.monotonic())
        deadline_s = time.thread_time() + 0.02
        while time.thread_time() < deadline_s:
            pass
        return encode_jpeg(frame, layer)

    monkeypatch.setattr(preview_cache, "encode_jpeg", encode_jpeg_slowly)
    monkeypatch.setattr(preview_cache, "_MAX_AGE_S", 60)
    url = f"{server.ws_url}/v1/cameras/a/view"
    with connect(url, proxy=None) as first, connect(url, proxy=None) as second:
        first.send("image")
        header, image = decode_preview(first.recv())
        assert (header["status"]["state"], header["still"], image) == ("down", None, None)

        with FramePusher(render_scene("cup")).push_to(server):
            camera = server.context.cameras["a"]
            wait_until(lambda: camera.latest and camera.latest.scene.objects)
            assert not encoding_times_s
            replies = []
            for socket, layer in ((first, "depth"), (second, "depth"), (first, "saliency")):
                socket.send(layer)
                replies.append(socket.recv())
        assert replies[0] == replies[1] and len(encoding_times_s) == 2
        assert np.diff(encoding_times_s) > 0.25, "20 ms of CPU time needs a long cooldown"

        header, image = decode_preview(replies[2])
        (cup,) = header["still"]["objects"]
        outline = np.array(cup["outlines"][0])
        assert np.allclose([*outline.min(0), *outline.max(0) + 1], cup["box"], atol=2)
        assert cup["distance_m"] == pytest.approx(cup["position_m"][2], abs=0.03)
        column, row = outline[outline[:, 1].argmin()].astype(int)
        assert image[row, column].sum() > 2 * np.median(image.sum(axis=2)), "edges are salient"

        first.send("x-ray")
        with pytest.raises(ConnectionClosedError, match="image, depth, saliency"):
            first.recv()


def test_preview_of_a_large_frame_is_subsampled_and_matches_detect(server):
    camera = sim.SimCamera(size=(1280, 720), image="colour")
    form = build_form(sim.render([sim.Placed(sim.instance("cup"))], camera).frame)
    header, image = decode_preview(server.http.post("/v1/view", **form).content)
    assert (header["size"], image.shape) == ([720, 1280], (360, 640, 3))
    (expected,) = server.http.post("/v1/detect?masks=true", **form).json()["objects"]
    (actual,) = header["objects"]
    assert (actual["label"], actual["mask"]) == (expected["label"], expected["mask"])
    assert actual["why"]["votes"]


def test_preview_of_an_empty_table_gives_the_depth_range(server):
    header, _ = decode_preview(server.http.post("/v1/view", **build_form(render_scene())).content)
    assert re.search(r"from 0\.\d\d to [01]\.\d\d m.*depth_scale", header["empty_reason"])


def test_annotation_draws_the_x_axis_of_a_pose_in_red():
    store = FakeStore()
    store.add("bracket", build_mesh(BRACKET))
    frame, recognitions, *scene = measure_objects([sim.Placed(BRACKET, yaw_deg=180)], ["bracket"])
    posed = RegistrationPoseEstimator(store).add_poses(frame, recognitions, *scene)

    def find_red_columns(objects):
        image = draw_annotations(frame, objects)
        columns = np.nonzero((image == (255, 70, 70)).all(axis=2))[1]
        return columns * frame.shape[1] / image.shape[1]

    assert not find_red_columns(recognitions).size
    # The origin is on the optical axis, and the x axis points left for 0.4 of the 160 mm length.
    length_px = frame.lens.fx * 0.064 / CAMERA.from_table[2, 3]
    columns = find_red_columns(posed)
    expected = (frame.lens.cx - length_px, frame.lens.cx)
    assert (columns.min(), columns.max()) == pytest.approx(expected, abs=3)


def test_rectangle_becomes_a_volume_in_the_calibrated_axes_and_projects_back():
    camera = sim.SimCamera()
    to_table = np.linalg.inv(camera.from_table)
    pose = Pose(to_table[:3, :3], to_table[:3, 3])
    frame = render_scene("cup", x_m=0.12)
    volume = compute_volume_in_box(frame, (100, 50, 160, 105), 0.2, pose)
    assert volume.contains((0.12, 0, 0.04)) and not volume.contains((-0.05, 0, 0.04))
    assert (volume.min_m[2], volume.max_m[2]) == pytest.approx((-0.01, 0.21), abs=0.02)

    slab = Volume((0.1, -0.1, -0.001), (0.2, 0.1, 0))
    lines = project_wireframe(slab, frame.lens, frame.shape, pose)
    empty_frame = sim.render([], replace(camera, noise=0)).frame
    pixels = np.rint(np.concatenate(lines)).astype(int)
    depths_m = empty_frame.depth_m[pixels[:, 1], pixels[:, 0], None]
    rays = np.c_[frame.lens.rays_at(frame.shape, pixels), np.ones(len(pixels))]
    points_m = pose.apply(rays * depths_m)
    assert np.allclose([points_m.min(0), points_m.max(0)], [slab.min_m, slab.max_m], atol=0.006)
    assert project_wireframe(Volume((0, 0, -2), (1, 1, -1)), frame.lens, frame.shape, None) == []

    with pytest.raises(InputError, match="inside the 176x144"):
        compute_volume_in_box(frame, (100, 50, 177, 105), 0.2, None)
    with pytest.raises(InputError, match="lens"):
        compute_volume_in_box(replace(frame, lens=None), (0, 0, 9, 9), 0.2, None)
