"""The results of the lab and of `evaluate`. The JSON report is these values, field for field."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Score:
    """How one choice of channels and fusion did. Errors are in percent of the tested views."""

    name: str
    channels: str
    fusion: str
    error: float
    spread: float | None
    """The standard deviation over runs; None for a single run."""
    errors: list[float]
    ms_per_frame: float
    """One core's time to attend, describe, search and fuse."""


@dataclass(frozen=True)
class Table:
    title: str
    scores: list[Score]


@dataclass(frozen=True)
class Curves:
    taught_views: list[int]
    scores: dict[str, list[Score]]
    """For each line, a score at each number of taught views."""


@dataclass(frozen=True)
class Confusion:
    title: str
    rows: list[str]
    """The true classes."""
    columns: list[str]
    """The first candidates."""
    counts: list[list[int]]


@dataclass(frozen=True)
class Figure:
    caption: str
    uri: str
    """A PNG as a data URI."""


@dataclass(frozen=True)
class ExperimentResult:
    """Everything measured on one data set."""

    name: str
    simulated: bool
    protocol: str
    notes: list[str]
    tables: list[Table]
    regularisation: dict[str, list[Score]]
    """For each R, O2NBNN without and with its sigmoids."""
    curves: Curves | None
    confusions: list[Confusion]
    codewords: list[Figure]
    best: Score
    teach_command: str | None = None


@dataclass(frozen=True)
class ClassResult:
    label: str
    taught: bool
    views: int
    right: int
    """Views whose first candidate was this class, whether or not the answer was "unknown"."""
    unknown: int


@dataclass(frozen=True)
class Mistake:
    name: str
    label: str
    answer: str
    confidence: float
    unknown: bool
    picture: Figure
    misled_by: list[Figure]


@dataclass(frozen=True)
class NamingScores:
    """The answers for given regions, in percent; None where there is no such view."""

    named_right: float | None
    """Of the views of taught classes. Those named neither right nor wrong were unknown."""
    named_wrong: float | None
    untaught_refused: float | None
    """Of the views of other classes: those answered unknown."""

    def get_figures(self) -> dict[str, float | None]:
        return {
            "named right": self.named_right,
            "named wrong": self.named_wrong,
            "untaught refused": self.untaught_refused,
        }


@dataclass(frozen=True)
class StrictnessPoint(NamingScores):
    """The scores that the same views would get at another strictness."""

    strictness: float


@dataclass(frozen=True)
class DetectionScores:
    """Detection without a mask or box, in percent; None where there is nothing to count."""

    scenes: int
    objects: int
    """The annotations that are scored: of taught classes, and visible enough."""
    mask_ap: float | None
    """COCO's average precision over IoU 0.5 to 0.95, of first candidates."""
    box_ap: float | None
    """In place of `mask_ap` where an object is annotated with a box alone."""
    found: float | None
    """Of `objects`: a detection overlaps it at IoU 0.5."""
    recall: float | None
    """Of `objects`: such a detection also has its label."""
    precision: float | None
    """Of the detections that have a label: it matches an annotation with that label."""

    def get_figures(self) -> dict[str, float | None]:
        return {
            "mask AP": self.mask_ap,
            "box AP": self.box_ap,
            "found": self.found,
            "recall": self.recall,
            "precision": self.precision,
        }


@dataclass(frozen=True)
class PoseScores:
    """The poses of detected objects, in percent; None where there is nothing to count."""

    objects: int
    posed: float | None
    """Of `objects`: it was found, named and given a pose."""
    add_s_5mm: float | None
    """Of `objects`: ADD-S is under 5 mm."""
    add_tenth_diameter: float | None
    """Of `objects`: ADD is under a tenth of the mesh's diameter."""
    gross_errors: float | None
    """Of the poses that were returned: ADD-S is over 10 mm."""
    median_add_s_m: float | None
    """Of the poses that were returned, in metres."""

    def get_figures(self) -> dict[str, float | None]:
        return {
            "posed": self.posed,
            "ADD-S under 5 mm": self.add_s_5mm,
            "ADD under 0.1 diameters": self.add_tenth_diameter,
            "gross errors": self.gross_errors,
        }


@dataclass(frozen=True)
class Miss:
    """An error of detection."""

    name: str
    kind: str
    """`not found`, `unknown`, `wrong name`, `false detection`, `no pose` or `wrong pose`."""
    label: str | None
    """The annotated class; None for a false detection."""
    answer: str | None
    picture: Figure


@dataclass(frozen=True)
class Evaluation:
    revision: int
    channels: list[str]
    views: int
    error: float | None
    """Percent of the views of taught classes whose first candidate is wrong; None if none."""
    strictness: float
    """The one that all figures but the curve are for."""
    naming: NamingScores
    strictness_curve: list[StrictnessPoint]
    classes: list[ClassResult]
    confusion: Confusion
    mistakes: list[Mistake]
    """The most confident first."""
    notes: list[str]
    """What was assumed in reading the frames."""
    omissions: list[str] = field(default_factory=list)
    """The annotations that were not scored."""
    detection: DetectionScores | None = None
    """Only for annotated scenes, as are the fields below."""
    pose: PoseScores | None = None
    misses: list[Miss] = field(default_factory=list)
