"""Keep a model's snapshot consistent with its file on opening, on changes and on refits."""

import logging
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

import numpy as np

from ...drivers.errors import InputError, NotFoundError
from ..backbones.onnx_backbone import load_backbone
from ..channels import Channel
from ..fitting import fitted_parameters as fitting
from ..fitting.fitted_parameters import FittedParameters
from ..fusion import Fusion
from ..matching.class_descriptors import Example, TaughtClass
from ..progress import Progress, ignore_progress
from ..results import DEFAULT_STRICTNESS, validate_strictness
from ..snapshot import FeatureConfig, Graphs, ModelSnapshot
from .cache_validation import validate_snapshot
from .database import WHOLE_MODEL, ModelDatabase
from .descriptor_cache import DescriptorCache
from .example_repository import ExampleRepository
from .graph_cache import build_missing_graphs, read_graphs, select_valid_graphs, write_graphs
from .summary_cache import decode_summaries, encode_summaries

_CACHE_ERRORS = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
"""What a cache raises that passes its checksum and has invalid content."""

_log = logging.getLogger(__name__)


class SnapshotManager:
    """`revision` is the current snapshot. It is replaced only after the file has the change."""

    def __init__(
        self,
        database: ModelDatabase,
        channels: tuple[Channel, ...],
        fusion: Fusion,
        progress: Progress,
    ) -> None:
        self._database, self._repository = database, ExampleRepository(database)
        backbone = None
        if any(channel.network for channel in channels):
            backbone = load_backbone(progress, lambda: database.get_setting("network"))
        self._config = FeatureConfig(channels, fusion, {}, backbone)
        self._cache = DescriptorCache(database, channels, backbone)
        self._update_lock, self._refit_lock = threading.Lock(), threading.Lock()
        with database.transaction():
            self._repository.validate_rows()
            database.set_settings(channels=",".join(c.name for c in channels), fusion=fusion.name)
            try:
                self.revision = self._load_snapshot(progress)
            except InputError:
                raise
            except _CACHE_ERRORS as error:
                _log.warning("Rebuilding the caches of %s: %r", database.path, error)
                self._cache.reads_caches = False
                self.revision = self._load_snapshot(progress)
                self._cache.reads_caches = True

    @contextmanager
    def begin_update(
        self, progress: Progress = ignore_progress, refit: bool = False
    ) -> Iterator[ExampleRepository]:
        """Change the repository atomically. When the block ends, answers include the change.

        With `refit`, all that `refit` does is part of the same transaction.
        """
        if self._database.read_only:
            raise InputError(f"{self._database.path} was opened read-only")
        with self._update_lock:
            with self._database.transaction():
                yield self._repository
                with self._config.load.track_job():
                    snapshot = self._rebuild_snapshot(self.revision, progress, refit)
            self.revision = snapshot

    def refit(self, progress: Progress) -> None:
        """Augment new examples, fit and index while teaching continues, then publish a revision."""
        with self._refit_lock:
            start = self.revision
            if _is_finished(start):
                return
            with self._config.load.track_job():
                augmented = self._augment_examples(start.classes, start.config, progress)
                classes = _replace_examples(start.classes, augmented)
                draft = self._fit_snapshot(start.config, classes, start, progress)
            with self._update_lock:
                latest = self.revision
                if latest.fit is not start.fit:
                    return
                # Classes that changed meanwhile keep their change, and await the next refit.
                classes = _replace_examples(latest.classes, augmented)
                with self._database.transaction():
                    self._write_examples(classes, augmented, latest.config)
                    graphs = select_valid_graphs(draft, classes)
                    snapshot = self._commit_snapshot(
                        latest.config, classes, draft.fit, graphs, draft
                    )
                self.revision = snapshot

    def _load_snapshot(self, progress: Progress) -> ModelSnapshot:
        members = self._repository.list_members()
        config = self._get_config(members, allow_retraining=False)
        classes = self._load_classes(members, config, {}, True, progress)
        if arrays := self._cache.read_cache(WHOLE_MODEL, self._get_fit_key(config)):
            fit = FittedParameters.from_arrays(arrays, config.channels, config.fusion)
            identity = self._cache.compute_identity(config.codebooks)
            graphs = read_graphs(self._database, list(fit.metrics), classes, identity)
            summaries = decode_summaries(arrays, config.channels, classes)
            number, strictness = self._read_number(), self._read_strictness()
            snapshot = ModelSnapshot(
                number, config, classes, fit, graphs, None, strictness, summaries
            )
        else:
            if not self._database.read_only:
                self._database.query("DELETE FROM caches WHERE owner < 0 AND key GLOB 'graph *'")
            draft = self._fit_snapshot(config, classes, None, progress)
            snapshot = self._commit_snapshot(
                config, classes, draft.fit, draft.graphs, draft, is_new_revision=bool(classes)
            )
        validate_snapshot(snapshot)
        return snapshot

    def _rebuild_snapshot(
        self, previous: ModelSnapshot, progress: Progress, refit: bool
    ) -> ModelSnapshot:
        members, stale_ids = self._repository.list_members(), self._repository.stale_example_ids
        config = self._get_config(members, allow_retraining=refit)
        has_new_codebooks = self._get_fit_key(config) != self._get_fit_key(previous.config)
        reusable = {
            example.id: example
            for taught_class in (() if has_new_codebooks else previous.classes)
            for example in taught_class.examples
            if example.id not in stale_ids
        }
        classes = self._load_classes(members, config, reusable, refit, progress)
        if not self._repository.has_changes and (not refit or _is_finished(previous)):
            return previous
        if refit or has_new_codebooks:
            augmented = self._augment_examples(classes, config, progress) if refit else {}
            classes = _replace_examples(classes, augmented)
            self._write_examples(classes, augmented, config)
            draft = self._fit_snapshot(config, classes, previous, progress)
            return self._commit_snapshot(config, classes, draft.fit, draft.graphs, draft)
        fit = previous.fit
        if stale_ids:
            fit = replace(fit, memberships=fit.memberships[:0])
        graphs = select_valid_graphs(previous, classes)
        return self._commit_snapshot(
            config, classes, fit, graphs, previous, is_new_fit=fit is not previous.fit
        )

    def _get_config(
        self, members: Mapping[tuple[int, str], list[int]], allow_retraining: bool
    ) -> FeatureConfig:
        example_ids = [example_id for ids in members.values() for example_id in ids]
        codebooks = self._cache.get_codebooks(example_ids, allow_retraining)
        return replace(self._config, codebooks=codebooks)

    def _load_classes(
        self,
        members: Mapping[tuple[int, str], list[int]],
        config: FeatureConfig,
        reusable: dict[int, Example],
        augment: bool,
        progress: Progress,
    ) -> list[TaughtClass]:
        new_ids = [i for ids in members.values() for i in ids if i not in reusable]
        examples = reusable | self._cache.load_examples(
            new_ids, config.codebooks, augment, progress
        )
        return [TaughtClass(*key, tuple(examples[i] for i in ids)) for key, ids in members.items()]

    def _augment_examples(
        self, classes: Sequence[TaughtClass], config: FeatureConfig, progress: Progress
    ) -> dict[Example, Example]:
        """Return the augmented version of each example that lacks its augmentations."""
        pending = [e for c in classes for e in c.examples if not e.is_augmented]
        augmented = {}
        for done, example in enumerate(pending, 1):
            with suppress(NotFoundError):  # It has been deleted meanwhile.
                augmented[example] = self._cache.augment_example(example, config.codebooks)
            progress("Augmenting", done, len(pending))
        return augmented

    def _write_examples(
        self,
        classes: Sequence[TaughtClass],
        augmented: Mapping[Example, Example],
        config: FeatureConfig,
    ) -> None:
        """Cache those values of `augmented` that are in `classes`."""
        for example in {e for c in classes for e in c.examples}.intersection(augmented.values()):
            self._cache.write_example(example, config.codebooks)

    def _fit_snapshot(
        self,
        config: FeatureConfig,
        classes: Sequence[TaughtClass],
        previous: ModelSnapshot | None,
        progress: Progress,
    ) -> ModelSnapshot:
        """Return a fitted and indexed snapshot without a number. It does not touch the file."""
        progress = progress if classes else ignore_progress
        fit = fitting.fit_parameters(config.channels, config.fusion, classes, progress)
        graphs = select_valid_graphs(previous, classes) if previous else None
        draft = ModelSnapshot(0, config, classes, fit, graphs)
        return ModelSnapshot(0, config, classes, fit, build_missing_graphs(draft, progress), draft)

    def _commit_snapshot(
        self,
        config: FeatureConfig,
        classes: Sequence[TaughtClass],
        fit: FittedParameters,
        graphs: Graphs,
        previous: ModelSnapshot,
        is_new_fit: bool = True,
        is_new_revision: bool = True,
    ) -> ModelSnapshot:
        """Return the next snapshot, and store its number, fit and graphs in this transaction."""
        self._database.set_settings(revision=self._read_number() + is_new_revision)
        snapshot = ModelSnapshot(
            self._read_number(), config, classes, fit, graphs, previous, self._read_strictness()
        )
        if not self._database.read_only:
            write_graphs(self._database, snapshot, self._cache.compute_identity(config.codebooks))
            if is_new_fit:
                arrays = fit.to_arrays() | encode_summaries(snapshot)
                self._database.write_cache(WHOLE_MODEL, self._get_fit_key(config), arrays)
        return snapshot

    def _get_fit_key(self, config: FeatureConfig) -> str:
        identity = self._cache.compute_identity(config.codebooks)
        return f"fit:{fitting.VERSION} {identity} {config.fusion.name}"

    def _read_number(self) -> int:
        number = self._database.get_setting("revision")
        return number if isinstance(number, int) and 0 <= number < 2**53 else 0

    def _read_strictness(self) -> float:
        strictness = self._database.get_setting("strictness")
        return DEFAULT_STRICTNESS if strictness is None else validate_strictness(strictness)


def _is_finished(snapshot: ModelSnapshot) -> bool:
    """Return whether no augmentation, fitting or indexing is outstanding."""
    memberships = fitting.list_memberships(snapshot.classes)
    return (
        np.array_equal(snapshot.fit.memberships, memberships)
        and all(e.is_augmented for c in snapshot.classes for e in c.examples)
        and not any(index.list_unindexed_classes() for index in snapshot.indices.values())
    )


def _replace_examples(
    classes: Sequence[TaughtClass], replacements: Mapping[Example, Example]
) -> list[TaughtClass]:
    return [replace(c, examples=tuple(replacements.get(e, e) for e in c.examples)) for c in classes]
