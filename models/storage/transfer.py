"""Copy the source data of one model file into another."""

from dataclasses import dataclass, field, replace

from ...drivers import InputError
from ..mesh import Mesh
from ..progress import Progress
from ..results import validate_strictness
from .database import ModelDatabase
from .example_repository import ExampleRepository
from .records import RecordKey, RecordState


@dataclass
class MergeResult:
    added: int = 0
    """The number of examples that were copied."""
    duplicates: int = 0
    """The number of examples that both models had."""
    conflicts: list[str] = field(default_factory=list)
    """One sentence for each case in which the models disagreed and this model's value was kept."""


def merge_records(
    target: ExampleRepository, source: ModelDatabase, progress: Progress, copy_caches: bool = False
) -> MergeResult:
    """Add the examples, meshes and grasps of `source` that `target` lacks.

    `copy_caches` also copies descriptors, which the caller must then validate.
    """
    repository, result = ExampleRepository(source), MergeResult()
    with source.transaction():
        _validate_source(repository)
        keys = repository.records.list_keys()
        for done, key in enumerate(keys, 1):
            state = repository.records.get_state(key)
            assert state is not None
            is_example = key.kind == "example"
            target_key = target.records.find_example(state.content_hash) if is_example else key
            if existing := target_key and target.records.get_state(target_key):
                _note_existing_record(key, state, existing, result)
            elif is_example or target.has_class(state.label):
                target_key = target_key or target.records.allocate_example_key()
                payload = repository.records.read_payload(key)
                target.records.put(target_key, replace(state, class_id=None), payload)
                result.added += is_example
                if is_example and copy_caches:
                    target.database.copy_caches(source, int(key.name), int(target_key.name))
            progress("Copying", done, len(keys))
    return result


def replace_records(target: ExampleRepository, source: ModelDatabase, progress: Progress) -> None:
    """Give `target` the examples, under new ids, the assets and the strictness of `source`."""
    for key in target.records.list_keys():
        target.records.put(key, None)
    target.records.delete_empty_classes()
    merge_records(target, source, progress, copy_caches=True)
    strictness = source.get_setting("strictness")
    target.write_setting(
        "strictness", None if strictness is None else validate_strictness(strictness)
    )


def _validate_source(repository: ExampleRepository) -> None:
    """Decode the poses and assets now, since nothing else reads them before they are used."""
    repository.validate_rows()
    for _, label in repository.list_members():
        repository.list_examples(label)
        if (mesh := repository.read_asset(label, "mesh")) is not None:
            Mesh.from_bytes(mesh)
        if (grasp := repository.read_asset(label, "grasp")) is not None:
            repository.decode_pose(grasp)


def _note_existing_record(
    key: RecordKey, state: RecordState, existing: RecordState, result: MergeResult
) -> None:
    if key.kind == "example":
        result.duplicates += 1
        if existing.label != state.label:
            result.conflicts.append(
                f"kept a view as {existing.label!r} that the other model has as {state.label!r} "
                f"(its example {key.name})"
            )
    elif existing.checksum != state.checksum:
        if key.kind == "mesh":  # The poses of each model's examples refer to its own mesh's axes.
            raise InputError(
                f"the two models have different meshes for {state.label!r}: "
                "rename that class in one of them, or remove one mesh"
            )
        result.conflicts.append(f"kept this model's grasp for {state.label!r}")
