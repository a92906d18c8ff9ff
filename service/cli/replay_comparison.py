"""Compare a replay with the expected one, within tolerances."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.transform import Rotation

from ...models.region import compute_box_iou
from .replay_file import RecordedEvent, RecordedFrame, RecordedObject, RecordedPose, Replay

_MIN_PAIRING_IOU = 0.1

_Pair = tuple[RecordedObject | None, RecordedObject | None]
"""An expected object and the actual one; None where either is absent."""


@dataclass(frozen=True)
class Difference:
    first_frame: int
    last_frame: int
    text: str


def compare_replays(expected: Replay, actual: Replay) -> list[Difference]:
    """Return the differences by first frame. Track ids may differ if they map consistently."""
    last_index = len(actual.frames) - 1
    if expected.reference != actual.reference:
        text = f"expected positions in {expected.reference!r}, got them in {actual.reference!r}"
        return [Difference(0, last_index, text)]
    differences = []
    if len(expected.frames) != len(actual.frames):
        text = f"expected {len(expected.frames)} frames, got {len(actual.frames)}"
        differences.append(Difference(0, last_index, text))
    comparison = _Comparison(expected, actual)
    runs: dict[object, Difference] = {}
    for index, key, text in comparison.compare_objects():
        run = runs.get(key)
        if run and run.last_frame == index - 1:
            runs[key] = replace(run, last_frame=index)
        else:
            differences += [run] if run else []
            runs[key] = Difference(index, index, text)
    differences += [*runs.values(), *comparison.compare_events()]
    return sorted(differences, key=lambda difference: difference.first_frame)


class _Comparison:
    def __init__(self, expected: Replay, actual: Replay) -> None:
        self._tolerances, self._has_poses = expected.tolerances, expected.has_poses
        frame_count = min(len(expected.frames), len(actual.frames))
        self._expected, self._actual = expected.frames[:frame_count], actual.frames[:frame_count]
        self._pairs = [
            _pair_objects(expected_frame.objects, actual_frame.objects)
            for expected_frame, actual_frame in zip(self._expected, self._actual, strict=True)
        ]
        matches = [(e, a) for pairs in self._pairs for e, a in pairs if e and a]
        match_counts = Counter((e.track, a.track) for e, a in matches)
        self._expected_tracks = {a: e for (e, a), _ in reversed(match_counts.most_common())}
        self._tied_tracks = {e.track for e, a in matches if e.label != a.label and _is_tie(e, a)}

    def compare_objects(self) -> Iterator[tuple[int, object, str]]:
        """Yield a frame index, a key that is constant while one difference lasts, and its text."""
        expected_starts, actual_starts = map(_find_track_starts, (self._expected, self._actual))
        # A track may be reported a few frames sooner or later. Until both are, neither counts.
        expected_from, actual_from = {}, {}
        for actual_track, expected_track in self._expected_tracks.items():
            starts = expected_starts[expected_track], actual_starts[actual_track]
            if max(starts) - min(starts) <= self._tolerances.frames:
                expected_from[expected_track] = actual_from[actual_track] = max(starts)
        for index, pairs in enumerate(self._pairs):
            for expected, actual in pairs:
                if expected and actual:
                    for key, text in self._compare_pair(index, expected, actual):
                        yield index, (expected.track, key), f"{_format_object(expected)}: {text}"
                elif expected and index >= expected_from.get(expected.track, 0):
                    yield (
                        index,
                        (expected.track, "missing"),
                        f"{_format_object(expected)}: not found",
                    )
                elif actual and index >= actual_from.get(actual.track, 0):
                    yield index, (actual.track, "extra"), f"{_format_object(actual)}: not expected"

    def compare_events(self) -> Iterator[Difference]:
        unmatched: dict[object, list[tuple[int, RecordedEvent]]] = defaultdict(list)
        for index, event, key in self._list_events(self._actual, self._expected_tracks):
            unmatched[key].append((index, event))
        for index, event, key in self._list_events(self._expected, None):
            text = _format_event(event)
            if not unmatched[key]:
                yield Difference(index, index, f"{text}: did not happen")
            elif abs((actual_index := unmatched[key].pop(0)[0]) - index) > self._tolerances.frames:
                yield Difference(index, index, f"{text}: came in frame {actual_index}")
        for index, event in (entry for entries in unmatched.values() for entry in entries):
            yield Difference(index, index, f"{_format_event(event)}: not expected")

    def _list_events(
        self, frames: list[RecordedFrame], track_map: Mapping[int, int] | None
    ) -> Iterator[tuple[int, RecordedEvent, object]]:
        """Yield each event's frame index, the event, and a key by which to match it."""
        for index, frame in enumerate(frames):
            for event in frame.events:
                track = event.track if track_map is None else track_map.get(event.track)
                is_identified = event.kind == "identified"
                if not (is_identified and track in self._tied_tracks):
                    yield (
                        index,
                        event,
                        (event.kind, track, event.zone, is_identified and event.label),
                    )

    def _compare_pair(
        self, index: int, expected: RecordedObject, actual: RecordedObject
    ) -> Iterator[tuple[object, str]]:
        if expected.label != actual.label and not (
            _is_tie(expected, actual) or self._is_shifted(index, expected, actual, "label")
        ):
            text = f"named {_format_label(actual.label)} instead"
            yield ("label", expected.label, actual.label), text
        is_within_pixel = np.abs(np.subtract(expected.box, actual.box)).max() <= 1
        if (
            not is_within_pixel
            and compute_box_iou(expected.box, actual.box) < self._tolerances.box_iou
        ):
            yield "box", f"its box is {list(actual.box)}"
        if expected.position_m and not actual.position_m:
            yield "position", "it has no position"
        elif expected.position_m and actual.position_m:
            error_m = math.dist(expected.position_m, actual.position_m)
            if error_m > self._tolerances.position_m:
                yield "position", f"its position is {error_m * 1000:.0f} mm off"
        if not self._has_poses or expected.label != actual.label:
            return
        if expected.pose and actual.pose:
            yield from self._compare_poses(expected.pose, actual.pose)
        elif expected.pose != actual.pose and not self._is_shifted(
            index, expected, actual, "has_pose"
        ):
            yield "pose", "it has no pose" if expected.pose else "it has an unexpected pose"

    def _compare_poses(
        self, expected: RecordedPose, actual: RecordedPose
    ) -> Iterator[tuple[object, str]]:
        error_m = math.dist(expected.centre_m, actual.centre_m)
        first, second = (Rotation.from_quat(pose.quaternion_xyzw) for pose in (expected, actual))
        is_symmetric = expected.is_symmetric or actual.is_symmetric
        error_deg = 0 if is_symmetric else math.degrees((first.inv() * second).magnitude())
        if error_m > self._tolerances.position_m or error_deg > self._tolerances.rotation_deg:
            yield "pose", f"its pose is {error_m * 1000:.0f} mm and {error_deg:.0f} degrees off"

    def _is_shifted(
        self, index: int, expected: RecordedObject, actual: RecordedObject, attribute: str
    ) -> bool:
        """Whether each track has the other's value of `attribute` within the frame tolerance."""
        window = slice(max(index - self._tolerances.frames, 0), index + self._tolerances.frames + 1)
        return all(
            any(
                item.track == subject.track
                and getattr(item, attribute) == getattr(other, attribute)
                for frame in frames[window]
                for item in frame.objects
            )
            for frames, subject, other in (
                (self._actual, actual, expected),
                (self._expected, expected, actual),
            )
        )


def _is_tie(expected: RecordedObject, actual: RecordedObject) -> bool:
    return expected.label in actual.near_ties and actual.label in expected.near_ties


def _find_track_starts(frames: list[RecordedFrame]) -> dict[int, int]:
    """Return the index of each track's first frame."""
    indexed = reversed(list(enumerate(frames)))
    return {item.track: index for index, frame in indexed for item in frame.objects}


def _pair_objects(expected: list[RecordedObject], actual: list[RecordedObject]) -> list[_Pair]:
    """Pair objects so that the sum of their boxes' IoU is largest."""
    ious = np.reshape(
        [compute_box_iou(e.box, a.box) for e in expected for a in actual],
        (len(expected), len(actual)),
    )
    rows, columns = linear_sum_assignment(ious, maximize=True)
    partners = {r: c for r, c in zip(rows, columns, strict=True) if ious[r, c] > _MIN_PAIRING_IOU}
    paired_columns = set(partners.values())
    pairs: list[_Pair] = [
        (item, actual[partners[row]] if row in partners else None)
        for row, item in enumerate(expected)
    ]
    return pairs + [(None, a) for column, a in enumerate(actual) if column not in paired_columns]


def _format_label(label: str | None) -> str:
    return "unknown" if label is None else repr(label)


def _format_object(item: RecordedObject) -> str:
    return f"{_format_label(item.label)} at {list(item.box)}"


def _format_event(event: RecordedEvent) -> str:
    zone = f" {event.zone!r}" if event.zone else ""
    label = f" ({event.label!r})" if event.label else ""
    return f"event track {event.track}{label} {event.kind}{zone}"
