"""Tracking by detection: the life cycle of tracks through motion, occlusion and fragmentation."""

from dataclasses import replace

from ....drivers import Box, Frame
from ...region import Region
from .appearance import Appearance, compute_appearances, sample_depth_m
from .association import associate_tracks
from .track import ABRUPT_CHANGE, Track, TrackObservation

_DEFAULT_STEP_S = 1 / 30
_MAX_STEP_S = 0.25
"""A longer interval between frames is an outage, and does not count towards the timeouts."""

_CONFIRMATION_SCORE, _CONFIRMATION_S = 2.5, 0.09
"""Three frames of a clear object. A region with lower objectness needs more."""
_MIN_CREDIBLE_OBJECTNESS, _MAX_DOUBTFUL_OBJECTNESS = 0.8, 0.95
"""Whole objects nearly always exceed both; fragments of clutter rarely exceed the second."""
_TENTATIVE_TIMEOUT_S, _MISSING_TIMEOUT_S, _OCCLUDED_TIMEOUT_S = 0.07, 0.8, 3.0
_FRAGMENTATION_TIMEOUT_S = 0.7
"""Fragments that stay apart for longer are separate objects."""

_OCCLUSION_MARGIN = 0.08
"""A smaller change of `Appearance.occluded_fraction` is noise."""
_BASELINE_OCCLUSION_RISE_PER_S = 0.03
# Ratios of a region's area to its track's reference or maximum.
_SHRUNKEN_AREA_RATIO, _GROWN_AREA_RATIO, _JOINED_AREA_RATIO = 0.9, 1.08, 1.2
_EMERGENCE_TIMEOUT_S = 0.4
_CHANGE_SMOOTHING = 0.3
"""The weight of the latest frame in `Track.typical_change`."""


class Tracker:
    """For each frame, call `match_regions`, then `commit_frame`.

    No track is added or removed before the commit, so a frame may be abandoned between the two.
    """

    def __init__(self) -> None:
        self.tracks: list[Track] = []
        self.time_s = 0.0
        """Seconds since the first frame. It increases even if the source's time does not."""
        self.step_s = _DEFAULT_STEP_S
        self._source_time_s: float | None = None
        self._joined_tracks: set[Track] = set()
        self._doubtful_regions: list[Region] = []

    def match_regions(self, frame: Frame, regions: list[Region]) -> list[TrackObservation]:
        """Return an observation for each object: of an existing track, or of a new one."""
        elapsed_s = self._advance_clock(frame.time_s)
        appearances = compute_appearances(frame, regions)
        association = associate_tracks(self.tracks, appearances, elapsed_s, self.step_s)
        for track, centre in zip(self.tracks, association.predicted_centres, strict=True):
            track.predicted_centre = centre
        unmatched = dict(enumerate(zip(regions, appearances, strict=True)))
        matched = {
            (track := self.tracks[match.track_index]): TrackObservation(
                track, *unmatched.pop(match.region_index), match.change, match.distance
            )
            for match in association.matches
        }
        new = [pair for pair in unmatched.values() if not _merge_fragment(frame, matched, *pair)]
        missing = [track for track in self.tracks if track.is_confirmed and track not in matched]
        self._joined_tracks = set()
        observations = [self._assess_visibility(o, missing) for o in matched.values()]
        observations += [self._start_track(*pair) for pair in new]
        self._doubtful_regions = [
            o.region for o in observations if o.region.objectness < _MAX_DOUBTFUL_OBJECTNESS
        ]
        return [o if o.is_confirmed else self._assess_credibility(o) for o in observations]

    def restart_track(self, observation: TrackObservation) -> TrackObservation:
        """Return an observation of a new track, to replace one whose match proved wrong."""
        observation.track.is_displaced = True
        return self._assess_credibility(
            self._start_track(observation.region, observation.appearance)
        )

    def commit_frame(self, frame: Frame, observations: list[TrackObservation]) -> list[Track]:
        """Update the tracks; remove and return those that have timed out."""
        for observation in observations:
            self._update_track(observation)
        live, expired = [], []
        for track in self.tracks:
            if track.last_seen_s < self.time_s:
                track.missing_s += self.step_s
            has_expired = 0 < track.missing_s > self._get_timeout_s(frame, track)
            (expired if has_expired else live).append(track)
        self.tracks = live + [o.track for o in observations if o.track.first_seen_s == self.time_s]
        return expired

    def _start_track(self, region: Region, appearance: Appearance) -> TrackObservation:
        track = Track(appearance, appearance, self.time_s, self.time_s, appearance.centre)
        is_emerging = self._update_growth(track, appearance)
        return TrackObservation(track, region, appearance, is_emerging=is_emerging)

    def _assess_credibility(self, observation: TrackObservation) -> TrackObservation:
        """Set `is_credible`. Segmentation is unstable wherever doubtful regions overlap."""
        region = observation.region
        has_doubtful_neighbour = any(
            other is not region and _do_boxes_overlap(region.box, other.box)
            for other in self._doubtful_regions
        )
        is_credible = region.objectness >= _MIN_CREDIBLE_OBJECTNESS and not has_doubtful_neighbour
        return replace(observation, is_credible=is_credible)

    def _advance_clock(self, source_time_s: float | None) -> float:
        """Return the seconds since the previous frame."""
        elapsed_s = _DEFAULT_STEP_S
        previous_s, self._source_time_s = self._source_time_s, source_time_s
        if (
            source_time_s is not None
            and previous_s is not None
            and source_time_s > previous_s + 1e-4
        ):
            # Rounded, so that a recording gives the same steps wherever its clock began.
            elapsed_s = round(source_time_s - previous_s, 5)
        self.time_s += elapsed_s
        self.step_s = min(elapsed_s, _MAX_STEP_S)
        return elapsed_s

    def _assess_visibility(
        self, observation: TrackObservation, missing: list[Track]
    ) -> TrackObservation:
        """Set an observation's flags. `missing` are the confirmed tracks without a region."""
        track, appearance = observation.track, observation.appearance
        area_ratio = appearance.area_m2 / track.reference.area_m2
        joined = {
            other
            for other in (missing if area_ratio > _JOINED_AREA_RATIO else ())
            if appearance.contains_point(other.predicted_centre, appearance.centre)
        }
        self._joined_tracks |= joined
        is_partial = (
            _has_new_occluder(track, appearance)
            and area_ratio < _SHRUNKEN_AREA_RATIO
            and appearance.could_be_part_of(track.reference)
        )
        is_occluded = track.is_confirmed and (is_partial or bool(joined))
        occlusion_drop = track.reference.occluded_fraction - appearance.occluded_fraction
        has_lasted = self.time_s - track.first_seen_s >= _CONFIRMATION_S
        has_evidence = has_lasted and _compute_score(observation) >= _CONFIRMATION_SCORE
        is_confirmed = track.is_confirmed or has_evidence
        return replace(
            observation,
            is_occluded=is_occluded and track.occluded_s < _OCCLUDED_TIMEOUT_S,
            has_returned=track.missing_s > 0 or (track.occluded_s > 0 and not is_occluded),
            was_more_occluded=occlusion_drop > _OCCLUSION_MARGIN and area_ratio > 1,
            is_emerging=self._update_growth(track, appearance),
            is_confirmed=is_confirmed,
            is_credible=is_confirmed,
        )

    def _update_growth(self, track: Track, appearance: Appearance) -> bool:
        """Update the track's maximum area; return `TrackObservation.is_emerging`."""
        if appearance.occluded_fraction < _OCCLUSION_MARGIN:
            return False
        if appearance.area_m2 > _GROWN_AREA_RATIO * track.max_area_m2:
            track.max_area_m2, track.last_growth_s = appearance.area_m2, self.time_s
        return self.time_s - track.last_growth_s < _EMERGENCE_TIMEOUT_S

    def _update_track(self, observation: TrackObservation) -> None:
        track, appearance = observation.track, observation.appearance
        track.fragmented_s = track.fragmented_s + self.step_s if observation.is_merged else 0.0
        if observation.is_occluded:
            # The centre of the visible part is not the object's, so the velocity is not updated.
            track.occluded_s += self.step_s
        else:
            self._update_reference(observation)
            change = min(observation.change, ABRUPT_CHANGE)
            track.typical_change += _CHANGE_SMOOTHING * (change - track.typical_change)
            track.occluded_s = 0.0
            track.motion.add_position(self.time_s, appearance.centre)
            if (velocity := track.motion.estimate_velocity()) is not None:
                track.velocity = velocity
        track.appearance, track.predicted_centre = appearance, appearance.centre
        track.last_seen_s, track.missing_s, track.is_displaced = self.time_s, 0.0, False
        track.score, track.is_confirmed = _compute_score(observation), observation.is_confirmed

    def _update_reference(self, observation: TrackObservation) -> None:
        track, appearance = observation.track, observation.appearance
        # An occlusion begins gradually, so the appearance from before it stays the reference.
        is_onset = _has_new_occluder(track, appearance) and (
            _SHRUNKEN_AREA_RATIO <= appearance.area_m2 / track.reference.area_m2 < 1
        )
        if not is_onset or observation.change > 1:
            track.reference = appearance
        limit = track.baseline_occluded_fraction + _BASELINE_OCCLUSION_RISE_PER_S * self.step_s
        if track.occluded_s >= _OCCLUDED_TIMEOUT_S:
            limit = 1.0
        track.baseline_occluded_fraction = min(appearance.occluded_fraction, limit)

    def _get_timeout_s(self, frame: Frame, track: Track) -> float:
        if not track.is_confirmed:
            return _TENTATIVE_TIMEOUT_S
        if track.missing_s <= _MISSING_TIMEOUT_S:
            return _MISSING_TIMEOUT_S
        is_occluded = track in self._joined_tracks or any(
            0 < sample_depth_m(frame, centre) < centre[2] - max(track.reference.size_m) / 2
            for centre in (track.appearance.centre, track.predicted_centre)
        )
        return _OCCLUDED_TIMEOUT_S if is_occluded else _MISSING_TIMEOUT_S


def _merge_fragment(
    frame: Frame, matched: dict[Track, TrackObservation], region: Region, appearance: Appearance
) -> bool:
    """Add an unmatched region to an observation in `matched` if that restores its appearance."""
    for track, host in matched.items():
        if (
            track.is_confirmed
            and track.fragmented_s < _FRAGMENTATION_TIMEOUT_S
            and track.reference.contains_point(appearance.centre, track.predicted_centre)
        ):
            union = replace(host.region.unite(region), objectness=host.region.objectness)
            (merged,) = compute_appearances(frame, [union], appearance.light)
            change = merged.compute_difference(track.reference)
            if change < min(host.change, ABRUPT_CHANGE):
                matched[track] = replace(
                    host, region=union, appearance=merged, change=change, is_merged=True
                )
                return True
    return False


def _do_boxes_overlap(first: Box, second: Box) -> bool:
    """Return whether two boxes overlap or touch."""
    return all(
        first[axis] <= second[axis + 2] and second[axis] <= first[axis + 2] for axis in (0, 1)
    )


def _compute_score(observation: TrackObservation) -> float:
    is_steady = observation.change < ABRUPT_CHANGE
    return observation.track.score + is_steady * observation.region.objectness


def _has_new_occluder(track: Track, appearance: Appearance) -> bool:
    return appearance.occluded_fraction > track.baseline_occluded_fraction + _OCCLUSION_MARGIN
