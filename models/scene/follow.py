"""Frames in; tracked and labelled objects, events and zone counts out.

It runs the pipeline for a served camera, `replay` and `detect --track`. It uses the frames' own
times and never the clock, so the same frames always give the same results.
"""

import itertools
import math
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Protocol

from ...drivers import Frame
from ..pipeline import Pipeline, RegionClassifier, RegionProposer
from ..preprocessing.depth import is_whole_view
from ..region import Region
from ..results import Prediction, Recognition
from .find import SceneSettings, SegmentationResult, segment_objects
from .geometry import Vector, Volume, to_vector
from .selection.stream_refinement import KeyframeRefiner
from .tracking.appearance import Appearance
from .tracking.counting import CounterState, CountUpdate
from .tracking.events import Event, TrackEventState
from .tracking.identity import TrackIdentity
from .tracking.motion import VelocityEstimator
from .tracking.scheduling import ClassificationScheduler
from .tracking.track import Track, TrackObservation
from .tracking.tracker import Tracker
from .tracking.zones import ZoneCount, ZoneSet


class PoseTracker(Protocol):
    """The stage that adds poses to the recognitions of a stream, which are keyed by track."""

    is_outdated: bool
    """Whether an object in the latest frame lacked its class's present model."""

    def add_poses(
        self,
        frame: Frame,
        time_s: float,
        recognitions: Mapping[int, Recognition],
        segmentation: SegmentationResult,
        settings: SceneSettings,
    ) -> list[Recognition]: ...


@dataclass(frozen=True, eq=False)
class TrackedObject:
    """One tracked object in one frame."""

    track: int
    recognition: Recognition
    velocity_m_s: Vector | None
    zones: tuple[str, ...]
    is_settled: bool
    """Whether the track is confirmed, and its latest predictions agree."""
    is_occluded: bool
    appearance: Appearance
    tracklet: int
    """The same for frames of this track with no discontinuity between them."""


@dataclass(frozen=True, eq=False)
class Scene:
    """The state after one frame."""

    frame: Frame
    objects: list[TrackedObject]
    events: list[Event]
    zones: dict[str, ZoneCount]
    revision: int
    """Every object was classified by this revision or a later one."""
    stage_s: dict[str, float]
    count_updates: list[CountUpdate]


@dataclass(eq=False)
class _TrackState:
    identity: TrackIdentity
    id: int | None = None
    """Assigned when the track is first reported."""
    motion: VelocityEstimator = field(default_factory=VelocityEstimator)
    origin_m: Vector | None = None
    """The first reported position."""
    events: TrackEventState | None = None
    """Set once the track is confirmed."""


class Follower:
    """Tracks the objects in one camera's frames. Use it from one thread at a time.

    `counter_states` continue the totals of a previous instance: see `ZoneSet.get_states`.
    """

    def __init__(
        self,
        model: RegionClassifier,
        settings: SceneSettings | None = None,
        zones: Mapping[str, Volume] | None = None,
        track_ids: Iterator[int] | None = None,
        counter_states: Mapping[str, CounterState] | None = None,
        pose_tracker: PoseTracker | None = None,
        proposer: RegionProposer = segment_objects,
    ) -> None:
        self.model = model
        self.settings = settings or SceneSettings()
        self.zones = ZoneSet(zones or {}, counter_states or {})
        self.pose_tracker = pose_tracker
        self._pipeline = Pipeline(model, proposer)
        self._refiner = KeyframeRefiner()
        self._tracker = Tracker()
        self._scheduler = ClassificationScheduler()
        self._track_ids = track_ids or itertools.count(1)
        self._states: dict[Track, _TrackState] = {}

    def step(self, frame: Frame) -> Scene:
        """Process the next frame. If this raises, the frame starts and ends no track."""
        start_s = time.perf_counter()
        segmentation = self._segment_frame(frame)
        segmented_s = time.perf_counter()
        observations = self._tracker.match_regions(frame, segmentation.regions)
        matched_s = time.perf_counter()
        revision = self.model.revision
        try:
            observations = self._classify_observations(frame, observations, revision)
            classified_s = time.perf_counter()
            reported = self._select_reported(observations)
            recognitions = self._measure_objects(frame, segmentation, reported)
            events = self._end_tracks(self._tracker.commit_frame(frame, observations))
        finally:
            self._states = {track: self._states[track] for track in self._tracker.tracks}
        self.zones.advance_time(self._tracker.step_s)
        objects = [
            self._update_object(track_id, observation, recognition, events)
            for (track_id, observation), recognition in zip(
                reported.items(), recognitions, strict=True
            )
        ]
        return Scene(
            frame,
            objects,
            events,
            self.zones.get_counts(),
            min((recognition.revision for recognition in recognitions), default=revision),
            {
                "find": segmented_s - start_s,
                "recognise": classified_s - matched_s,
                "track": matched_s - segmented_s + time.perf_counter() - classified_s,
            },
            self.zones.pop_updates(),
        )

    def finish(self) -> list[Event]:
        """End every track, as when the camera is switched off."""
        events = self._end_tracks(self._tracker.tracks)
        self._tracker.tracks, self._states = [], {}
        return events

    def has_track(self, track_id: int) -> bool:
        """Return whether the track is in view, or missing and not timed out. Thread-safe."""
        return any(state.id == track_id for state in list(self._states.values()))

    def _segment_frame(self, frame: Frame) -> SegmentationResult:
        """Segment by depth. The image cues and hypothesis selection run only on key frames."""
        pipeline, settings = self._pipeline, self.settings
        segmentation = pipeline.propose_regions(frame, replace(settings, use_image=False))
        if _shows_one_object(frame):
            return segmentation

        def select_regions() -> list[Region]:
            refine = segmentation.refine_with_image if settings.use_image else None
            objects = pipeline.select_objects(frame, refine() if refine else segmentation)
            return [hypothesis.region for hypothesis in objects]

        context = self.model.revision, settings
        return self._refiner.refine_segmentation(
            frame, segmentation, self._scheduler.time_s, context, select_regions
        )

    def _classify_observations(
        self, frame: Frame, observations: list[TrackObservation], revision: int
    ) -> list[TrackObservation]:
        """Classify the observations that need it; return them with wrong matches replaced."""
        self._scheduler.advance_clock(frame.number, self._tracker.step_s)
        priorities = [self._compute_priority(observation, revision) for observation in observations]
        if not (indices := self._scheduler.select_indices(priorities)):
            return observations
        predictions: dict[int, Prediction] = {}
        for screen in (False, True):
            if batch := [i for i in indices if self._is_doubtful(observations[i]) == screen]:
                regions = [observations[index].region for index in batch]
                results = self.model.classify_regions(frame, regions, screen=screen)
                predictions.update(zip(batch, results, strict=True))
        if _shows_one_object(frame):  # It may change its class gradually, as a gesture does.
            for state in self._states.values():
                state.identity.votes.unlock_label()
        observations = observations.copy()
        for index, prediction in predictions.items():
            observations[index] = self._add_prediction(observations[index], prediction)
        return observations

    def _is_doubtful(self, observation: TrackObservation) -> bool:
        """Whether it is new and probably no object. It is classified again if it proves one."""
        return not observation.is_credible and observation.track not in self._states

    def _compute_priority(self, observation: TrackObservation, revision: int) -> float:
        if (state := self._states.get(observation.track)) is None:
            return math.inf
        if state.id is None:
            return math.inf if observation.is_credible else 0
        return state.identity.compute_priority(
            observation, revision, self._scheduler, len(self._states)
        )

    def _add_prediction(
        self, observation: TrackObservation, prediction: Prediction
    ) -> TrackObservation:
        """Return `observation`, or that of a new track if `prediction` shows another object."""
        time_s, state = self._scheduler.time_s, self._states.get(observation.track)
        if state and state.id is not None:
            if not state.identity.is_other_object(observation, prediction):
                state.identity.add_prediction(observation, prediction, time_s)
                return observation
            observation = self._tracker.restart_track(observation)
        self._states[observation.track] = _TrackState(
            TrackIdentity(observation, prediction, time_s)
        )
        return observation

    def _select_reported(self, observations: list[TrackObservation]) -> dict[int, TrackObservation]:
        """Return the observations that clients see, by ascending track id, and assign new ids.

        An unknown region that may be a fragment or noise is withheld until its track is confirmed.
        """
        reported = {}
        for observation in observations:
            state = self._states[observation.track]
            if state.id is None and (
                observation.is_credible or state.identity.votes.prediction.label is not None
            ):
                state.id = next(self._track_ids)
            if state.id is not None:
                reported[state.id] = observation
        return dict(sorted(reported.items()))

    def _measure_objects(
        self, frame: Frame, segmentation: SegmentationResult, reported: dict[int, TrackObservation]
    ) -> list[Recognition]:
        recognitions = {
            track_id: self._pipeline.measure_object(
                frame,
                observation.region,
                self._states[observation.track].identity.votes.prediction,
                segmentation,
                self.settings,
            )
            for track_id, observation in reported.items()
        }
        if self.pose_tracker is None:
            return list(recognitions.values())
        return self.pose_tracker.add_poses(
            frame, self._tracker.time_s, recognitions, segmentation, self.settings
        )

    def _update_object(
        self,
        track_id: int,
        observation: TrackObservation,
        recognition: Recognition,
        events: list[Event],
    ) -> TrackedObject:
        """Update a track's velocity and zones, and append its new events to `events`."""
        state, position_m = self._states[observation.track], recognition.position_m
        velocity = None
        if position_m is not None:
            state.origin_m = state.origin_m or position_m
            if not observation.is_occluded:
                state.motion.add_position(self._tracker.time_s, position_m)
            velocity = state.motion.estimate_velocity()
        is_settled = observation.is_confirmed and state.identity.votes.is_settled
        if observation.is_confirmed:
            state.events = state.events or TrackEventState(track_id)
            if not observation.is_occluded and recognition.size_m:
                box = recognition.oriented_box
                state.events.size_m = recognition.size_m
                state.events.box_size_m = box.size_m if box else None
            settled_label = recognition.label if is_settled else None
            events += state.events.update_state(settled_label, position_m)
            events += self.zones.update_track(state.events, state.origin_m)
        return TrackedObject(
            track_id,
            recognition,
            None if velocity is None else to_vector(velocity),
            self.zones.list_containing_zones(track_id),
            is_settled,
            observation.is_occluded,
            observation.appearance,
            state.identity.tracklet,
        )

    def _end_tracks(self, tracks: Iterable[Track]) -> list[Event]:
        events = []
        for state in filter(None, (self._states[track].events for track in tracks)):
            events += [*self.zones.remove_track(state), state.make_event("left")]
        return events


def _shows_one_object(frame: Frame) -> bool:
    """Whether `frame` is a crop or marks its object, rather than showing a scene."""
    return frame.mask is not None or frame.box is not None or not is_whole_view(frame)
