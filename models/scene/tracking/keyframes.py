"""Select the views of one object that are worth teaching."""

from collections import deque
from collections.abc import Iterable, Iterator

from ....drivers import Frame
from ...attention import attend, select_regions
from ...region import Region
from ..find import SceneSettings
from .appearance import Appearance
from .track import Track, TrackObservation
from .tracker import Tracker

MIN_KEYFRAME_DIFFERENCE = 0.8
"""An `Appearance` difference that sensor noise does not reach."""
_MAX_KEYFRAME_COUNT = 200


class KeyframeSelector:
    """Accepts a view only if it differs from each one that it has accepted."""

    def __init__(self) -> None:
        self._keyframes: deque[Appearance] = deque(maxlen=_MAX_KEYFRAME_COUNT)

    def is_distinct(self, appearance: Appearance) -> bool:
        return all(
            appearance.compute_difference(keyframe) >= MIN_KEYFRAME_DIFFERENCE
            for keyframe in reversed(self._keyframes)
        )

    def accept_keyframe(self, appearance: Appearance) -> bool:
        if is_distinct := self.is_distinct(appearance):
            self._keyframes.append(appearance)
        return is_distinct


def select_keyframes(
    frames: Iterable[Frame], max_range_m: float | None = None
) -> Iterator[tuple[Frame, Region]]:
    """Yield the distinct views of one object in a recording.

    Where there are several objects, the one that is most salient at first is tracked. Frames in
    which it is occluded or absent are skipped, so that no neighbour is taught under its label.
    """
    settings = SceneSettings(max_range_m=max_range_m)
    tracker, selector = Tracker(), KeyframeSelector()
    target: Track | None = None
    neighbours: set[Track] = set()
    for frame in frames:
        observations = tracker.match_regions(frame, select_regions(frame, settings).regions)
        tracker.commit_frame(frame, observations)
        by_track = {observation.track: observation for observation in observations}
        if target is None and observations:
            target = _find_most_salient(frame, observations, max_range_m).track
        elif target not in by_track and len(by_track) == 1 and not neighbours:
            target = observations[0].track  # It was alone, and has been put down in another pose.
        if target is None or target not in by_track:
            continue
        # A confirmed neighbour may only be occluded, so it is never removed.
        neighbours = {track for track in neighbours if track.is_confirmed}
        neighbours |= by_track.keys() - {target}
        observation = by_track[target]
        if not observation.is_occluded and selector.accept_keyframe(observation.appearance):
            yield frame, observation.region


def _find_most_salient(
    frame: Frame, observations: list[TrackObservation], max_range_m: float | None
) -> TrackObservation:
    salient = attend(frame, max_range_m).full_mask(frame.shape)
    return max(observations, key=lambda item: salient[item.region.window][item.region.mask].sum())
