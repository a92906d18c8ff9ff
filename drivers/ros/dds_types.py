"""ROS 2 message types as Cyclone DDS topic types.

Cyclone DDS needs a type's structure, to validate samples. `rosbags` does the serialisation, because
it maps an image's bytes to a NumPy array where Cyclone DDS would build a list.
"""

from functools import cache
from typing import Any, Self

from cyclonedds.idl import IdlStruct, make_idl_struct, types
from rosbags.interfaces import Nodetype

from .messages import load_typestore

_PRIMITIVE_TYPES = {"string": str, "bool": bool, "byte": types.byte, "char": types.uint8}


class SerialisedSample(IdlStruct):
    """A sample that stays in its CDR encoding, with the encapsulation header."""

    def __init__(self, cdr: bytes) -> None:
        self.cdr = cdr

    def serialize(self, *_: Any, **__: Any) -> bytes:
        return self.cdr

    @classmethod
    def deserialize(cls, data: bytes, *_: Any, **__: Any) -> Self:
        return cls(data)


@cache
def build_topic_type(message_type: str) -> Any:
    """Return the `SerialisedSample` subclass for a type such as `sensor_msgs/msg/Image`."""
    return _build_struct(message_type, (SerialisedSample,))


def to_dds_type_name(message_type: str) -> str:
    package, _, name = message_type.split("/")
    return f"{package}::msg::dds_::{name}_"


def to_message_type(dds_type_name: str) -> str:
    return dds_type_name.replace("::dds_::", "::").replace("::", "/").removesuffix("_")


@cache
def _build_struct(message_type: str, bases: tuple[Any, ...] = ()) -> Any:
    _, field_definitions = load_typestore().fielddefs[message_type]
    fields = {name: _build_field_type(*definition) for name, definition in field_definitions}
    class_name = message_type.rpartition("/")[2]
    dds_name = to_dds_type_name(message_type)
    return make_idl_struct(class_name, dds_name, fields, dataclassify=not bases, bases=bases)


def _build_field_type(node_type: Nodetype, details: Any) -> Any:
    if node_type == Nodetype.NAME:
        return _build_struct(details)
    if node_type == Nodetype.BASE:
        return _PRIMITIVE_TYPES.get(details[0]) or getattr(types, details[0])
    element, length = details
    if node_type == Nodetype.ARRAY:
        return types.array[_build_field_type(*element), length]
    return types.sequence[_build_field_type(*element)]
