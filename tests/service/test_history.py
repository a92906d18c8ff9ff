"""Queries and downloads of stored events and counts."""

import csv
import io
import time

import pytest
from camera_fixtures import PUSHED, URL
from server_fixtures import create_taught_model, serve

from rangesight.models.scene.tracking.counting import CountUpdate
from rangesight.models.scene.tracking.events import Event

DAY_S = 86_400
MIDNIGHT_S = (time.time() // DAY_S - 2) * DAY_S
TEXT_LABELS = ["=1+1", "-2", "@SUM(A1)", "007", "1/2", "TRUE", "'quoted"]


@pytest.fixture(scope="module")
def http(tmp_path_factory):
    """Serves a log with 1,500 cups at 00:10, a pot at 01:30 and awkward labels a day later."""
    with serve(create_taught_model(tmp_path_factory.mktemp("history")), cameras=PUSHED) as server:
        log = server.context.cameras["a"].event_log

        def enter(first_track, labels, zone, offset_s):
            tracks = list(enumerate(labels, first_track))
            sizes_m = (3, 2, 1), (3, 2, 4)
            events = [Event("entered", t, label, (0, 0, 1), zone, *sizes_m) for t, label in tracks]
            updates = [CountUpdate(zone, track, label, True) for track, label in tracks]
            log.append_events(events, 0, MIDNIGHT_S + offset_s, updates, {})

        enter(1, ["cup"] * 1500, "bin", 600)
        enter(2000, [None], "tray", 5400)
        identified = Event("identified", 2000, "pot", None)
        relabelling = CountUpdate("tray", 2000, "pot", False)
        log.append_events([identified], 0, MIDNIGHT_S + 7300, [relabelling], {})
        enter(3000, [*TEXT_LABELS, 'Tasse, "groß"\u2028'], "bin", DAY_S)
        yield server.http


def list_events(http, **parameters):
    events, after = [], 0
    while (page := http.get(f"{URL}/events", params=parameters | {"after": after}).json())[
        "events"
    ]:
        events, after = events + page["events"], page["last_event"]
    return events


def read_csv(response):
    assert response.headers["content-disposition"].startswith("attachment")
    return list(csv.DictReader(io.StringIO(response.content.decode("utf-8-sig"))))


@pytest.mark.parametrize(
    ("parameters", "expected_numbers"),
    [
        ({"since_s": MIDNIGHT_S + 600, "until_s": MIDNIGHT_S + 5400}, range(1, 1501)),
        ({"since_s": MIDNIGHT_S + 601, "until_s": MIDNIGHT_S + DAY_S}, [1501, 1502]),
        ({"until_s": MIDNIGHT_S}, []),
        ({"label": "pot"}, [1502]),
        ({"zone": "tray", "kind": "entered"}, [1501]),
        ({"label": "' OR 1=1 --"}, []),
    ],
)
def test_events_are_selected_by_time_label_and_zone(http, parameters, expected_numbers):
    assert [event["number"] for event in list_events(http, **parameters)] == list(expected_numbers)


def test_counts_use_the_final_label_and_the_local_day(http):
    def get_counts(**parameters):
        parameters |= {"since_s": MIDNIGHT_S - DAY_S, "until_s": MIDNIGHT_S + DAY_S}
        counts = http.get("/v1/history/counts", params=parameters).json()["counts"]
        return [(c["start_s"] - MIDNIGHT_S, c["zone"], c["label"], c["count"]) for c in counts]

    assert get_counts() == [(0, "bin", "cup", 1500), (3600, "tray", "pot", 1)]
    assert get_counts(label="pot") == get_counts(zone="tray") == [(3600, "tray", "pot", 1)]
    local_days = get_counts(interval_s=DAY_S, utc_offset_s=-3600)
    assert [row[0] for row in local_days] == [3600 - DAY_S, 3600]


@pytest.mark.parametrize("route", [f"{URL}/events.csv", "/v1/history/counts.csv"])
def test_csv_keeps_labels_as_text(http, route):
    rows = read_csv(http.get(route, params={"since_s": MIDNIGHT_S + DAY_S}))
    expected = [f"'{label}" for label in TEXT_LABELS] + ['Tasse, "groß"\u2028']
    assert sorted(row["label"] for row in rows) == sorted(expected)


def test_events_csv_has_every_page_with_sizes(http):
    rows = read_csv(http.get(f"{URL}/events.csv", params={"label": "cup", "utc_offset_s": 3600}))
    assert (len(rows), rows[0]["length_m"], rows[0]["box_height_m"]) == (1500, "3.0", "4.0")
    assert rows[0]["time"].endswith("T01:10:00+01:00")


@pytest.mark.parametrize(
    ("route", "cause"),
    [
        (f"{URL}/events?since_s=9&until_s=8", "expected at most until_s"),
        (f"{URL}/events?since_s=nan", "since_s"),
        ("/v1/history/counts?since_s=0", "expected at most 2,000"),
    ],
)
def test_invalid_query_names_its_cause(http, route, cause):
    response = http.get(route)
    assert response.status_code == 422 and cause in response.json()["detail"]
