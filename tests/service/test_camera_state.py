"""What a camera keeps across restarts: layout, totals, events and cursors."""

import gzip
import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest
from camera_fixtures import (
    EVERYWHERE,
    LEFT_HALF,
    RIGHT_HALF,
    ConstantClassifier,
    push_frames,
    render_frame,
    run_camera,
)

from rangesight.drivers.errors import UnavailableError
from rangesight.models.scene.geometry import Pose, Volume
from rangesight.models.scene.tracking.events import Event
from rangesight.service.cameras.event_log import EventLog
from rangesight.service.cameras.history import EventFilter, count_objects
from rangesight.service.cameras.settings import HistorySettings, Layout
from rangesight.service.cameras.state_store import CameraStateStore, PersistentCounter

RELEASED_STATE = Path(__file__).parents[1] / "fixtures" / "camera-state-v0.db.gz"
FAR = {"min_m": [5, 5, 5], "max_m": [6, 6, 6]}
ONE_CUP, TWO_CUPS = [("cup", -0.1)], [("cup", -0.1), ("cup", 0.1)]
APPEARED = Event("appeared", 1, None, None)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.db"


def show_objects(camera, placements, frame_count=6, interval_s=0.1):
    return push_frames(camera, [render_frame(*placements)] * frame_count, interval_s)


def get_totals(camera):
    return {name: count.total for name, count in camera.tracking.counts.items()}


def count_history(camera):
    counts = count_objects(camera.store, EventFilter(), 0, 1e10)
    return {(count.zone, count.label): count.object_count for count in counts}


def test_released_state_file_opens_with_all_its_content(path):
    path.write_bytes(gzip.decompress(RELEASED_STATE.read_bytes()))
    with run_camera(path, zones={"shelf": FAR, "gate": FAR}) as camera:
        assert camera.tracking.layout == Layout(
            volume=EVERYWHERE, zones={"shelf": FAR, "bin": EVERYWHERE}
        )
        assert camera.get_status().has_empty_scene
        assert count_history(camera) == {(None, "cup"): 2, ("bin", "cup"): 2}
        assert not camera.event_log.delete_expired(HistorySettings()), "the events are from 2023"
        (cup,) = show_objects(camera, [("cup", 0)]).scene.objects
        assert (cup.track, cup.zones) == (3, ("bin",))
        assert camera.tracking.counts["bin"].by_label == {"cup": 2}
        page = camera.event_log.read_after(0)
        assert (page.gap, [event.number for event in page.events]) == (False, list(range(1, 14)))
        assert page.events[0].position_m == (0.00612, -0.00224, 0.74763)


def test_state_file_of_a_later_version_is_refused_unchanged(path):
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA user_version = 99")
    content = path.read_bytes()
    with pytest.raises(UnavailableError, match="has version 99"):
        CameraStateStore(path)
    assert path.read_bytes() == content


def test_state_file_is_refused_while_another_service_uses_it(path):
    with closing(CameraStateStore(path)), pytest.raises(UnavailableError, match="in use"):
        CameraStateStore(path)


@pytest.mark.parametrize(
    ("zones", "expected_totals"),
    [
        pytest.param({}, {"drawn": 1}, id="without the settings file"),
        pytest.param(
            {"configured": RIGHT_HALF | {"max_m": [1, 1, 3]}},
            {"configured": 1, "drawn": 1},
            id="with one number edited",
        ),
    ],
)
def test_zones_and_totals_survive_a_start_with_other_settings(path, zones, expected_totals):
    configured = {"configured": RIGHT_HALF}
    layout = Layout(zones=configured | {"drawn": LEFT_HALF})
    with run_camera(path, zones=configured) as camera:
        camera.tracking.set_layout(layout)
        show_objects(camera, TWO_CUPS)
    with run_camera(path, zones=zones) as camera:
        assert camera.tracking.layout == Layout(zones=zones | {"drawn": LEFT_HALF})
        show_objects(camera, TWO_CUPS)
        assert get_totals(camera) == expected_totals
    with run_camera(path, zones=configured) as camera:
        assert camera.tracking.layout == layout
        show_objects(camera, TWO_CUPS)
        assert get_totals(camera) == {"configured": 1, "drawn": 1}


def test_settings_take_precedence_only_for_the_zone_edited_there(path):
    with run_camera(path, zones={"edited": FAR, "moved": FAR, "removed": FAR}) as camera:
        camera.tracking.set_layout(Layout(zones={"edited": LEFT_HALF, "moved": LEFT_HALF}))
    with run_camera(path, zones={"edited": RIGHT_HALF, "moved": FAR, "removed": FAR}) as camera:
        assert camera.tracking.layout == Layout(zones={"edited": RIGHT_HALF, "moved": LEFT_HALF})


def test_zone_is_inactive_and_kept_while_the_axes_differ(path, tmp_path, caplog):
    pose_path = tmp_path / "pose.json"
    Pose([[1, 0, 0], [0, 1, 0], [0, 0, 1]], [0, 0, 1], "robot").save(pose_path)
    with run_camera(path, pose=pose_path) as camera:
        camera.tracking.set_layout(Layout(zones={"bin": EVERYWHERE}))
    with run_camera(path) as camera:
        assert not camera.tracking.layout.zones and "in the axes 'robot'" in caplog.text
        camera.tracking.set_layout(Layout(zones={"other": FAR}))
    with run_camera(path, pose=pose_path) as camera:
        assert camera.tracking.layout.zones == {"bin": Volume((-1, -1, 0), (1, 1, 2))}


def test_removed_or_renamed_zone_keeps_its_total_without_a_recount(path):
    layout = Layout(zones={"bin": EVERYWHERE})
    with run_camera(path) as camera:
        camera.tracking.set_layout(layout)
        show_objects(camera, ONE_CUP)
        camera.tracking.set_layout(Layout())
        show_objects(camera, ONE_CUP, 2)
        camera.tracking.set_layout(layout)
        assert get_totals(camera) == {"bin": 1}
        show_objects(camera, TWO_CUPS)
        camera.tracking.rename_zone("bin", "tray")
        count = show_objects(camera, TWO_CUPS).scene.zones["tray"]
        assert (count.present, count.total, count.by_label) == (2, 2, {"cup": 2})


@pytest.mark.parametrize("has_crashed", [False, True])
def test_restart_counts_only_the_objects_that_are_new(path, tmp_path, has_crashed):
    zones, copy_directory = {"bin": EVERYWHERE}, tmp_path / "crashed"
    with run_camera(path, zones=zones) as camera:
        show_objects(camera, ONE_CUP)
        copy_directory.mkdir()
        for name in ("a.db", "a.db-wal"):
            shutil.copy(tmp_path / name, copy_directory)
    with run_camera(copy_directory / "a.db" if has_crashed else path, zones=zones) as camera:
        count = show_objects(camera, TWO_CUPS).scene.zones["bin"]
        assert (count.present, count.total, count.by_label) == (2, 2, {"cup": 2})
        assert count_history(camera) == {(None, "cup"): 2, ("bin", "cup"): 2}


def test_restart_counts_an_object_that_was_exchanged_or_arrives_later(path):
    zones = {"bin": EVERYWHERE}
    with run_camera(path, zones=zones) as camera:
        show_objects(camera, ONE_CUP)
    with run_camera(path, ConstantClassifier("pot"), zones=zones) as camera:
        assert show_objects(camera, ONE_CUP).scene.zones["bin"].by_label == {"cup": 1, "pot": 1}
        show_objects(camera, [], 24, 0.25)
    with run_camera(path, zones=zones) as camera:
        assert show_objects(camera, ONE_CUP).scene.zones["bin"].by_label == {"cup": 2, "pot": 1}


def test_reset_totals_stay_zero_after_a_restart(path):
    for is_reset in (True, False):
        with run_camera(path, zones={"bin": EVERYWHERE}) as camera:
            show_objects(camera, ONE_CUP)
            if is_reset:
                camera.tracking.reset_totals()
            count = camera.tracking.counts["bin"]
            assert (count.present, count.total) == (1, 0)


def test_consumer_resumes_at_its_cursor_after_a_restart(path):
    with run_camera(path) as camera:
        show_objects(camera, ONE_CUP)
        assert camera.event_log.get_cursor("mqtt") == 0
        camera.event_log.set_cursor("mqtt", 1)
    with run_camera(path) as camera:
        unsent = camera.event_log.read_after(camera.event_log.get_cursor("mqtt"))
        assert [event.kind for event in unsent.events] == ["identified", "left"]
        assert unsent.events[0].size_m[0] == pytest.approx(0.11, abs=0.04)
        assert camera.event_log.get_cursor("new consumer") == 3


def test_crash_skips_numbers_and_is_reported_as_a_gap(path):
    with closing(CameraStateStore(path)) as store:  # No ids are released, as after SIGKILL.
        EventLog("a", store).append_events([APPEARED] * 2, 0, 0.0, [], {})
        used_track = next(PersistentCounter(store, "track"))
    with closing(CameraStateStore(path)) as store:
        log = EventLog("a", store)
        assert next(PersistentCounter(store, "track")) > used_track
        new_events = log.append_events([APPEARED], 0, 0.0, [], {})
        assert (log.read_after(1).gap, log.read_after(1).last_event) == (False, 2)
        assert (log.read_after(2).gap, log.read_after(2).events) == (True, new_events)
        assert log.read_after(10**9).gap


def test_events_are_deleted_by_age_and_by_size(path):
    now_s = time.time()
    with closing(CameraStateStore(path)) as store:
        log = EventLog("a", store)
        log.append_events([APPEARED] * 600, 0, now_s - 31 * 86_400, [], {})
        log.append_events([APPEARED] * 11_000, 0, now_s - 29 * 86_400, [], {})
        while log.delete_expired(HistorySettings()):
            pass
        assert (log.read_after(0).gap, log.read_after(0).events[0].number) == (True, 601)
        assert not log.read_after(600).gap
        while log.delete_expired(HistorySettings(size_mb=1)):
            pass
        assert 2000 < log.last - log.read_after(0).events[0].number < 8000
    assert path.stat().st_size <= 2**20
