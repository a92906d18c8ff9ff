"""The recognition pipeline, assembled once: propose, classify, select, measure, estimate poses.

`Model`, `Follower`, the REST routes and the console all call it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

from ..drivers import Frame
from .attention import attend, select_regions
from .preprocessing.depth import is_whole_view
from .region import Region
from .results import DEFAULT_STRICTNESS, Prediction, Recognition
from .scene.find import SceneSettings, SegmentationResult, segment_objects
from .scene.localisation.measurement import localise_region
from .scene.selection.hypothesis_selection import Hypothesis, select_objects
from .scene.selection.occlusion import estimate_occlusion


class RegionProposer(Protocol):
    """The stage that finds the regions of a frame that may be objects."""

    def __call__(self, frame: Frame, settings: SceneSettings, /) -> SegmentationResult: ...


class RegionClassifier(Protocol):
    """The stage that names regions: a `Model`, or a cluster of its replicas."""

    @property
    def revision(self) -> int: ...

    def classify_regions(
        self, frame: Frame, regions: Sequence[Region], explain: bool = False, screen: bool = False
    ) -> list[Prediction]:
        """With `screen`, most regions are not objects, and cheap tests may reject them."""
        ...


class PoseEstimator(Protocol):
    """The stage that adds `pose` and `pick`. It may also confirm a label.

    Given `recognise_region`, it may merge and split regions, and recognises the new ones with it.
    """

    def add_poses(
        self,
        frame: Frame,
        recognitions: Sequence[Recognition],
        segmentation: SegmentationResult,
        settings: SceneSettings,
        recognise_region: Callable[[Region], Recognition] | None = None,
    ) -> list[Recognition]: ...


@dataclass(frozen=True)
class Pipeline:
    """Stateless, so any number of threads may share one."""

    classifier: RegionClassifier
    proposer: RegionProposer = segment_objects
    pose_estimator: PoseEstimator | None = None
    strictness: float | None = None
    """Replaces the model's own."""

    def classify(
        self, frame: Frame, settings: SceneSettings = SceneSettings(), explain: bool = False
    ) -> Recognition:
        """Name one object: the frame's mask, the object in its box, or its most salient one."""
        region = attend(frame, settings.max_range_m, self.proposer)
        (prediction,) = self._classify_regions(frame, explain, [region])
        segmentation = SegmentationResult([region])
        recognition = self.measure_object(frame, region, prediction, segmentation, settings)
        if self.pose_estimator is None:
            return recognition
        return self.pose_estimator.add_poses(frame, [recognition], segmentation, settings)[0]

    def detect(
        self, frame: Frame, settings: SceneSettings = SceneSettings(), explain: bool = False
    ) -> list[Recognition]:
        """Find, name and measure every object; with a mask or box, those mostly inside it."""
        segmentation = self._propose_marked_regions(frame, settings)
        recognitions = [
            self.measure_object(frame, region, prediction, segmentation, settings)
            for region, prediction in self.select_objects(frame, segmentation, explain)
        ]
        if self.pose_estimator is None:
            return recognitions

        def recognise_region(region: Region) -> Recognition:
            (prediction,) = self._classify_regions(frame, explain, [region])
            return self.measure_object(frame, region, prediction, segmentation, settings)

        return self.pose_estimator.add_poses(
            frame, recognitions, segmentation, settings, recognise_region
        )

    def propose_regions(self, frame: Frame, settings: SceneSettings) -> SegmentationResult:
        """Return the marked object, else a close crop's object, else every object in the scene."""
        return select_regions(frame, settings, self.proposer)

    def select_objects(
        self, frame: Frame, segmentation: SegmentationResult, explain: bool = False
    ) -> list[Hypothesis]:
        """Classify the proposed regions, and keep the best set of them that do not overlap."""
        return select_objects(segmentation, partial(self._classify_regions, frame, explain))

    def measure_object(
        self,
        frame: Frame,
        region: Region,
        prediction: Prediction,
        segmentation: SegmentationResult,
        settings: SceneSettings,
    ) -> Recognition:
        """Add the geometry of `region` to its prediction."""
        location = localise_region(frame, region, segmentation.support, settings.pose)
        occluded = estimate_occlusion(frame.depth_m, region)
        assumed = (*frame.assumed, *segmentation.warnings, *location.assumed)
        return Recognition(prediction, region, location, occluded, frame.shape, assumed)

    def _classify_regions(
        self, frame: Frame, explain: bool, regions: Sequence[Region], screen: bool = False
    ) -> list[Prediction]:
        # At a low strictness, a screened region could be named by its colour and size alone.
        screen = screen and (self.strictness or DEFAULT_STRICTNESS) >= DEFAULT_STRICTNESS
        predictions = self.classifier.classify_regions(frame, regions, explain, screen)
        return [prediction.apply_strictness(self.strictness) for prediction in predictions]

    def _propose_marked_regions(self, frame: Frame, settings: SceneSettings) -> SegmentationResult:
        """Return the objects mostly inside a whole view's mask or box, else `propose_regions`."""
        marked = frame.mask
        if marked is None and frame.box is not None:
            marked = Region.whole(frame.box).full_mask(frame.shape)
        if marked is not None and is_whole_view(frame):
            segmentation = self.proposer(frame, settings)
            if inside := [r for r in segmentation.regions if marked[r.window][r.mask].mean() > 0.5]:
                return replace(segmentation, regions=inside, alternatives=())
        return self.propose_regions(frame, settings)
