"""Descriptors and codebooks of a model's examples: read from its caches, or computed and cached."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ..backbones.backbone import Backbone
from ..channels.channel import CODEBOOK_EXAMPLES, Channel, Codebook, Sight, sample_indices
from ..matching.class_descriptors import Example
from ..parallelism import map_parallel
from ..progress import Progress
from ..view import View
from .database import WHOLE_MODEL, ModelDatabase
from .example_repository import ExampleRepository

VERSION = 3
"""Of what all channels share. Raise it when views or augmentations change."""

Arrays = dict[str, np.ndarray]
_METADATA = "sight, focal_px, is_augmented"
"""The key of those three values among an example's descriptors. No channel can have this name."""


class DescriptorCache:
    def __init__(
        self, database: ModelDatabase, channels: Sequence[Channel], backbone: Backbone | None
    ) -> None:
        self._database, self._channels, self._backbone = database, channels, backbone
        self._repository = ExampleRepository(database)
        self.reads_caches = True

    def get_codebooks(
        self, example_ids: Sequence[int], allow_retraining: bool
    ) -> dict[str, Codebook]:
        """Return the channels' codebooks, retrained whenever the number of examples has doubled.

        Retraining invalidates all cached descriptors, so above `CODEBOOK_EXAMPLES` examples it
        runs only if `allow_retraining` is true.
        """
        count = len(example_ids)
        allow_retraining |= count <= CODEBOOK_EXAMPLES
        codebooks: dict[str, Codebook] = {}
        for channel in self._channels:
            if channel.learn is None:
                continue
            key = f"codebook {channel.name}:{VERSION}.{channel.version}"
            codebook = self.read_cache(WHOLE_MODEL, key)
            if codebook is None or (allow_retraining and 2 * codebook["examples"].item() <= count):
                sample = (example_ids[i] for i in sample_indices(count, CODEBOOK_EXAMPLES))
                if learned := channel.codebook([self._read_view(i) for i in sample]):
                    codebook = {**learned, "examples": np.array([count])}
                    self._database.write_cache(WHOLE_MODEL, key, codebook)
            if codebook:
                codebooks[channel.name] = codebook
        return codebooks

    def compute_identity(self, codebooks: Mapping[str, Codebook]) -> str:
        """Return a hash of everything that descriptors depend on."""
        digest = hashlib.sha256(f"{VERSION} {self._backbone and self._backbone.identity}".encode())
        for channel in self._channels:
            digest.update(f"{channel.name} {channel.version},".encode())
            for _, values in sorted(codebooks.get(channel.name, {}).items()):
                digest.update(values.tobytes())
        return digest.hexdigest()[:16]

    def load_examples(
        self,
        example_ids: Sequence[int],
        codebooks: Mapping[str, Codebook],
        augment: bool,
        progress: Progress,
    ) -> dict[int, Example]:
        """Return examples by id, describing on all cores those that are not cached.

        Without `augment`, those get no augmentations in the network channels, which cost most.
        """
        key = self._get_key(codebooks)
        arrays = self._database.read_caches(example_ids, key) if self.reads_caches else {}
        missing_ids = [example_id for example_id in example_ids if example_id not in arrays]
        results: Iterator[Arrays] = map_parallel(
            lambda view: self._describe_view(view, codebooks, augment),
            map(self._read_view, missing_ids),
        )
        for done, (example_id, result) in enumerate(zip(missing_ids, results, strict=True), 1):
            arrays[example_id] = result
            self._database.write_cache(example_id, key, result)
            progress("Describing", done, len(missing_ids))
        groups = self._repository.get_groups(example_ids)
        return {i: _make_example(i, groups[i], values) for i, values in arrays.items()}

    def augment_example(self, example: Example, codebooks: Mapping[str, Codebook]) -> Example:
        """Return `example` with all augmentations, without caching it. Raises `NotFoundError`."""
        arrays = self._describe_view(self._read_view(example.id), codebooks, augment=True)
        return _make_example(example.id, example.group, arrays)

    def write_example(self, example: Example, codebooks: Mapping[str, Codebook]) -> None:
        metadata = np.array([example.sight, example.focal_px, example.is_augmented], float)
        arrays = {**example.descriptors, _METADATA: metadata}
        self._database.write_cache(example.id, self._get_key(codebooks), arrays)

    def read_cache(self, owner: int, key: str) -> Arrays | None:
        return self._database.read_cache(owner, key) if self.reads_caches else None

    def _get_key(self, codebooks: Mapping[str, Codebook]) -> str:
        return f"descriptors:{self.compute_identity(codebooks)}"

    def _read_view(self, example_id: int) -> View:
        return View(self._database.read_frame(example_id), backbone=self._backbone)

    def _describe_view(
        self, view: View, codebooks: Mapping[str, Codebook], augment: bool
    ) -> Arrays:
        arrays, is_augmented = {}, True
        for channel in self._channels:
            codebook = codebooks.get(channel.name, {})
            if augment or not (channel.network and channel.variations):
                stack = channel.compute_augmented_descriptors(view, codebook)
            else:
                rows, is_augmented = channel.descriptors(view, codebook), False
                stack = None if rows is None else rows[None].astype(np.float16)
            if stack is not None:
                arrays[channel.name] = stack
        lens = view.cutout.lens
        metadata = [Sight.of(view), lens.fx if lens else 0, is_augmented]
        return arrays | {_METADATA: np.array(metadata, float)}


def _make_example(example_id: int, group: str | None, arrays: Arrays) -> Example:
    sight, focal_px, is_augmented = arrays.pop(_METADATA).tolist()
    return Example(example_id, group, Sight(int(sight)), arrays, focal_px, bool(is_augmented))
