"""Results published to ROS 2, as a Fast DDS peer receives them."""

from types import SimpleNamespace

import numpy as np
import pytest
from bags import BagWriter
from ros2_fixtures import Ros2Peer, isolate_network
from scipy.spatial.transform import Rotation
from server_fixtures import create_taught_model, serve, wait_until

from rangesight.drivers import Frame, sim
from rangesight.drivers.ros.messages import TF_MESSAGE, load_typestore
from rangesight.models.scene.geometry import Pose
from rangesight.service.integrations.ros2.publisher import to_ros_name
from rangesight.service.integrations.ros2.result_messages import (
    DETECTION_ARRAY,
    MARKER_ARRAY,
    ResultMessages,
)

DETECTIONS_TOPIC, MARKERS_TOPIC = "/cell/wrist_1/detections", "/cell/wrist_1/markers"
CAMERA_POSE = Pose(Rotation.from_euler("x", -120, degrees=True).as_matrix(), [0.1, 0, 1], "base")


def to_array(vector):
    return np.array([getattr(vector, axis) for axis in "xyzw" if hasattr(vector, axis)])


def test_ros2_camera_results_reach_peer_with_source_header(tmp_path, monkeypatch):
    frame = sim.render([sim.Placed(sim.instance("cup", 0), 0, 0, 35)], seed=7).frame
    bag, store = BagWriter("db3"), load_typestore()
    bag.add_image("/cam/depth/image", frame.depth_m, "32FC1", "cam_optical")
    bag.add_image("/cam/ir/image", frame.image.astype(np.uint16), "mono16", "cam_optical")
    bag.add_camera_info("/cam/depth/camera_info", frame.lens, frame.shape, "cam_optical")
    for _, _, message in bag.messages:  # Not representable as float seconds.
        message.header.stamp.sec, message.header.stamp.nanosec = 1_800_000_000, 123_456_789
    CAMERA_POSE.save(tmp_path / "pose.json")
    camera = {"source": "ros2:/cam/depth/image", "pose": tmp_path / "pose.json"}
    subscriptions = {DETECTIONS_TOPIC: DETECTION_ARRAY, MARKERS_TOPIC: MARKER_ARRAY}
    subscriptions["/tf"] = TF_MESSAGE
    model_path = create_taught_model(tmp_path)

    with (
        isolate_network(monkeypatch),
        Ros2Peer(bag, subscriptions) as peer,
        serve(model_path, cameras={"wrist-1": camera}, ros2={"namespace": "cell"}) as server,
    ):
        wait_until(lambda: len(peer.decoded_detections) > 3 and peer.received[MARKERS_TOPIC])
        wait_until(lambda: len(peer.received["/tf"]) > 3)
        (expected,) = server.http.get("/v1/cameras/wrist-1/result?after=0&pose=true").json()[
            "objects"
        ]

    (detection,) = store.deserialize_cdr(
        peer.received[DETECTIONS_TOPIC][-1], DETECTION_ARRAY
    ).detections
    assert detection.results[0].hypothesis.class_id == expected["label"] == "cup"
    centre_m, box = to_array(detection.bbox.center.position), expected["oriented_box"]
    assert CAMERA_POSE.apply(centre_m) == pytest.approx(box["centre_m"], abs=1e-3)
    assert to_array(detection.bbox.size) == pytest.approx(box["size_m"], abs=1e-3)
    axes = Rotation.from_quat(to_array(detection.bbox.center.orientation)).as_matrix().T
    np.testing.assert_allclose(CAMERA_POSE.rotate(axes), box["axes"], atol=1e-2)

    ((*names, z_m, height_m),) = peer.decoded_detections[-1]
    assert names == ["1800000000123456789", "cam_optical", str(expected["track"]), "cup"]
    assert (float(z_m), float(height_m)) == pytest.approx((centre_m[2], box["size_m"][2]), abs=1e-3)

    (stamped,) = store.deserialize_cdr(peer.received["/tf"][-1], TF_MESSAGE).transforms
    assert stamped.header == detection.header
    assert stamped.child_frame_id == f"cell/wrist_1_track_{expected['track']}"
    origin_m = CAMERA_POSE.apply(to_array(stamped.transform.translation))
    assert origin_m == pytest.approx(expected["pose"]["translation_m"], abs=5e-3)

    markers = store.deserialize_cdr(peer.received[MARKERS_TOPIC][-1], MARKER_ARRAY).markers
    assert [marker.action for marker in markers] == [markers[0].DELETEALL, 0, 0]
    assert (markers[1].type, markers[2].text) == (markers[1].CUBE, "cup")
    assert markers[1].header == detection.header


def build_scene(label, object_pose=None, **frame_fields):
    recognition = SimpleNamespace(
        label=label,
        confidence=0.9,
        candidates=[SimpleNamespace(label="cup", probability=0.9)],
        position_m=(0.0, 0.0, 1.0),
        oriented_box=None,
        pose=object_pose,
    )
    frame = Frame(np.ones((2, 2)), time_s=5.5, **frame_fields)
    return SimpleNamespace(frame=frame, objects=[SimpleNamespace(track=7, recognition=recognition)])


def test_posed_track_gets_transform_in_source_frame():
    in_camera = Pose(Rotation.from_euler("z", 90, degrees=True).as_matrix(), [0.1, 0.2, 0.8])
    in_base = Pose(
        CAMERA_POSE.rotation @ in_camera.rotation, CAMERA_POSE.apply(in_camera.translation_m)
    )
    scene, store = build_scene("cup", in_base, frame_id="optical"), load_typestore()

    message = ResultMessages(scene, CAMERA_POSE, "cell/wrist").build_transforms()

    (stamped,) = store.deserialize_cdr(
        store.serialize_cdr(message, TF_MESSAGE), TF_MESSAGE
    ).transforms
    assert (stamped.header.frame_id, stamped.child_frame_id) == ("optical", "cell/wrist_track_7")
    assert to_array(stamped.transform.translation) == pytest.approx([0.1, 0.2, 0.8])
    assert to_array(stamped.transform.rotation) == pytest.approx([0, 0, 0.5**0.5, 0.5**0.5])


@pytest.mark.parametrize(
    ("camera_pose", "frame_id"), [(None, "cell/wrist_optical_frame"), (CAMERA_POSE, "base")]
)
def test_unknown_object_of_other_source_has_empty_class(camera_pose, frame_id):
    messages = ResultMessages(build_scene(None), camera_pose, "cell/wrist")
    (detection,) = messages.build_detections().detections
    assert [result.hypothesis.class_id for result in detection.results] == [""]
    assert (detection.header.frame_id, detection.header.stamp.nanosec) == (frame_id, 500_000_000)
    assert detection.bbox.center.position.z == 1
    assert messages.build_transforms().transforms == []


def test_camera_names_become_valid_ros_tokens():
    names = ["belt", "belt-1.a", "3d", "_ü"]
    assert list(map(to_ros_name, names)) == ["belt", "belt_1_a", "camera_3d", "camera"]
