"""Every view's descriptors, computed once and kept on disk so that memory does not grow."""

import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from ...drivers.datasets.labelled_dataset import DatasetEntry
from ..attention import attend
from ..backbones.backbone import Backbone
from ..channels import Channel, Codebook, Sight
from ..channels.channel import CODEBOOK_EXAMPLES, sample_indices
from ..matching.class_descriptors import Example
from ..progress import Progress
from ..view import View, cut_out
from .workers import add_error_context, map_with_progress

_TIMING_VIEW_COUNT = 6


class _ViewDescriptors(NamedTuple):
    sight: Sight
    stacks: list[np.ndarray | None]


class DescriptorStore:
    """A view is identified by its index in `entries`."""

    def __init__(
        self,
        entries: Sequence[DatasetEntry],
        channels: Sequence[Channel],
        max_range_m: float | None,
        backbone: Backbone | None,
    ) -> None:
        self._backbone = backbone
        self.entries, self.channels, self._max_range_m = entries, channels, max_range_m
        self.codebooks: dict[str, Codebook] = {channel.name: {} for channel in channels}
        self.assumed: dict[str, None] = {}
        self._columns = {channel.name: column for column, channel in enumerate(channels)}
        self._sights = np.zeros(len(entries), np.int8)
        self._extents = np.zeros((len(entries), len(channels), 4), np.int64)
        """The offset in the file and the shape of each stack; zeros where there is none."""
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def train_codebooks(self, indices: np.ndarray, progress: Progress) -> None:
        """Learn, without labels, from an even sample of these views."""
        trainable_channels = [channel for channel in self.channels if channel.learn]
        sample = indices[
            sample_indices(len(indices), CODEBOOK_EXAMPLES if trainable_channels else 0)
        ]
        views = [self._load_view(index) for index in sample]
        learned = map_with_progress(
            lambda channel: channel.codebook(views),
            trainable_channels,
            "Learning codewords",
            progress,
        )
        self.codebooks.update(
            zip((channel.name for channel in trainable_channels), learned, strict=True)
        )

    def describe(
        self, teach_indices: np.ndarray, test_indices: np.ndarray, progress: Progress
    ) -> None:
        """Describe views. Those that are only tested need no augmentation."""
        indices, augmented = (
            np.union1d(teach_indices, test_indices).tolist(),
            set(teach_indices.tolist()),
        )

        def describe(index: int) -> _ViewDescriptors:
            view, stacks = self._load_view(index), []
            for channel in self.channels:
                if index in augmented:
                    stacks.append(
                        channel.compute_augmented_descriptors(view, self.codebooks[channel.name])
                    )
                else:
                    descriptors = channel.descriptors(view, self.codebooks[channel.name])
                    stacks.append(
                        None if descriptors is None else descriptors[None].astype(np.float16)
                    )
            return _ViewDescriptors(Sight.of(view), stacks)

        described = map_with_progress(describe, indices, "Describing", progress)
        for index, (sight, stacks) in zip(indices, described, strict=True):
            self._sights[index] = sight
            for column, stack in enumerate(stacks):
                if stack is not None:
                    self._extents[index, column] = (self._file.tell(), *stack.shape)
                    self._file.write(stack.tobytes())

    def measure_description_ms(self, channels: Sequence[Channel], indices: np.ndarray) -> float:
        """Time a few views from frame to descriptors, since channels share part of that work."""
        seconds = []
        for index in indices[sample_indices(len(indices), _TIMING_VIEW_COUNT)]:
            frame = self.entries[index].load()
            start_s = time.thread_time()
            view = View(cut_out(frame, attend(frame, self._max_range_m)), backbone=self._backbone)
            for channel in channels:
                channel.descriptors(view, self.codebooks[channel.name])
            seconds.append(time.thread_time() - start_s)
        return 1000 * float(np.median(seconds))

    def has_descriptors(self, channel: Channel) -> bool:
        return bool(self._extents[:, self._columns[channel.name]].any())

    def get_example(self, index: int) -> Example:
        """Return a view as a model would hold it, with its descriptors read on demand."""
        extents = zip(self._columns, self._extents[index].tolist(), strict=True)
        stored = _LazyDescriptors(self, {name: extent for name, extent in extents if any(extent)})
        return Example(index, self.entries[index].group, Sight(self._sights[index]), stored)

    def read_stack(self, offset: int, *shape: int) -> np.ndarray:
        stack = np.empty(shape, np.float16)
        with self._lock:
            self._file.seek(offset)
            self._file.readinto(stack.view(np.uint8).data)
        return stack

    def _load_view(self, index: int) -> View:
        frame = self.entries[index].load()
        self.assumed.update(dict.fromkeys(frame.assumed))
        with add_error_context(self.entries[index].name):
            return View(cut_out(frame, attend(frame, self._max_range_m)), backbone=self._backbone)


class _LazyDescriptors(Mapping[str, np.ndarray]):
    def __init__(self, store: DescriptorStore, extents: dict[str, list[int]]) -> None:
        self._store, self._extents = store, extents

    def __getitem__(self, name: str) -> np.ndarray:
        return self._store.read_stack(*self._extents[name])

    def __contains__(self, name: object) -> bool:
        return name in self._extents

    def __iter__(self) -> Iterator[str]:
        return iter(self._extents)

    def __len__(self) -> int:
        return len(self._extents)
