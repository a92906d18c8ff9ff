"""The input of the lab: labelled views, with an optional test split."""

from dataclasses import dataclass
from pathlib import Path

from ...drivers.datasets.labelled_dataset import DatasetEntry
from ...drivers.source_types import NO_OPTIONS, SourceOptions
from ..exchange.directories import scan_labelled_views


@dataclass(frozen=True)
class Dataset:
    name: str
    entries: list[DatasetEntry]
    given_test: list[DatasetEntry] | None = None
    """The views that the user set aside for testing, which are not among `entries`."""
    directory: Path | None = None
    """What `teach` would be given; None for simulated views."""


def open_dataset(
    directory: Path, test: Path | None = None, options: SourceOptions = NO_OPTIONS
) -> Dataset:
    """Open a directory of classes, or a directory that holds one to teach and one to test."""
    name = directory.resolve().name
    parts = {path.name.lower(): path for path in directory.glob("*/")}
    teach = parts.get("teach") or parts.get("train")
    if teach and "test" in parts:
        directory, test = teach, test or parts["test"]
    return Dataset(
        name,
        scan_labelled_views(directory, options),
        test and scan_labelled_views(test, options),
        directory,
    )
