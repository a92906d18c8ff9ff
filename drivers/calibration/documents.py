"""Parse the syntax of a calibration file (JSON, YAML, XML, text, NumPy or MATLAB) into sections."""

import json
import re
from itertools import count
from pathlib import PurePath
from typing import Any
from xml.etree import ElementTree

from ..codecs import numpy_files
from ..errors import InputError, TooLargeError
from . import mat_file

SUFFIXES = (".json", ".yaml", ".yml", ".xml", ".txt", ".csv", ".mat", ".npy", ".npz")
MAX_BYTES = 32 << 20
"""Enough for BOP's table with a row for each of 50,000 frames."""
_MAX_TEXT_BYTES = 64 << 10
"""For the formats that are parsed in Python."""
_MAX_YAML_NODE_COUNT = 50_000
"""Aliases can expand a small file exponentially."""

_NUMBER = re.compile(r"(?<![\w.])([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)(?![\w.])")
_COMMENT = re.compile(r"(#|%|//).*")
_DECIMAL_COMMA = re.compile(r"(?<=\d),(?=\d)")
_QUOTED_DECIMAL_COMMA = re.compile(r'"\s*([-+]?\d+),([\deE+-]+)\s*"')
_TEXT_VALUE = re.compile(r"\W*(format|model|(?:depth.?)?units?)\W+([a-z][\w .-]*).*", re.I)
_STREAM_NAME = re.compile(r"\b(depth|colou?r|rgb)\b", re.IGNORECASE)


class Section(list[tuple[str, Any]]):
    """Keys and values in file order. Unlike a dict, it keeps a repeated key."""


def parse_document(data: bytes, name: str) -> Section:
    """Parse `data` by the suffix of `name`. Numbers may be left as strings."""
    path = PurePath(name)
    suffix = path.suffix.lower()
    is_text = suffix not in (".json", ".mat", ".npy", ".npz")
    if is_text and len(data) > _MAX_TEXT_BYTES:
        raise TooLargeError(f"{name} is larger than the limit of {_MAX_TEXT_BYTES:,} bytes")
    try:
        if suffix in (".npy", ".npz", ".mat"):
            arrays = (
                mat_file.read_small_arrays(data)
                if suffix == ".mat"
                else numpy_files.read_small_arrays(data, path.stem)
            )
            return Section((key, array.tolist()) for key, array in arrays.items())
        text = data.decode(json.detect_encoding(data), "replace")
        if suffix == ".json":
            document = json.loads(text, object_pairs_hook=Section)
        elif suffix in (".yaml", ".yml"):
            document = _parse_yaml(text)
        elif suffix == ".xml":
            document = _convert_xml(ElementTree.fromstring(text))
        else:
            document = _parse_text(text, path.stem)
    except Exception as error:  # The parsers raise unrelated types for invalid input.
        cause = " ".join(str(error).split())[:160]
        raise InputError(f"{name} is not valid {suffix[1:].upper()}: {cause}") from None
    # A file may hold a matrix and nothing else.
    return document if isinstance(document, Section) else Section([(path.stem, document)])


def convert_to_json(document: Section) -> bytes:
    def convert_value(value: Any) -> Any:
        if isinstance(value, Section):
            return {key: convert_value(item) for key, item in value}
        return list(map(convert_value, value)) if isinstance(value, list) else value

    return json.dumps(convert_value(document)).encode()


def parse_numbers(value: Any) -> list[float] | None:
    """Return the numbers of a scalar, a nested list or an OpenCV matrix; None for other values."""
    if isinstance(value, Section):
        return parse_numbers(dict(value).get("data"))
    if isinstance(value, list):
        rows = [parse_numbers(item) for item in value]
        return None if None in rows else [number for row in rows for number in row or ()]
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return None
    try:
        return [float(word) for word in str(value).split()] or None
    except ValueError:
        return None


def _parse_yaml(text: str) -> Any:
    """Convert YAML's nodes without constructing tags, such as OpenCV's or Python's."""
    import yaml

    node_counter = count()

    def convert_node(node: yaml.Node) -> Any:
        if next(node_counter) > _MAX_YAML_NODE_COUNT:
            raise ValueError(f"it has more than {_MAX_YAML_NODE_COUNT:,} values")
        if isinstance(node, yaml.MappingNode):
            return Section((str(convert_node(k)), convert_node(v)) for k, v in node.value)
        if isinstance(node, yaml.SequenceNode):
            return [convert_node(item) for item in node.value]
        return node.value

    # OpenCV's first line, `%YAML:1.0`, is not a valid directive. `rostopic echo` ends with `---`.
    lines = text.replace("\xa0", " ").expandtabs(2).splitlines()
    text = "\n".join(line for line in lines if not line.startswith("%YAML"))
    node = next(yaml.compose_all(text, yaml.BaseLoader), None)
    return node and convert_node(node)


def _convert_xml(element: ElementTree.Element) -> Any:
    return Section((child.tag, _convert_xml(child)) for child in element) or element.text


def _parse_text(text: str, default_key: str) -> Section:
    """Parse rows of numbers and `key value` pairs, with any of the usual separators."""
    document = section = Section()
    heading, open_values = default_key, None
    for line in text.splitlines():
        line = _normalise_line(line)
        parts = _NUMBER.split(line)  # Text and numbers alternate.
        if text_value := _TEXT_VALUE.fullmatch(line):
            section.append((text_value[1], text_value[2].strip()))
        elif len(parts) == 1 and _has_letters(line):
            heading, open_values = line, None
            if stream_name := _STREAM_NAME.search(line):
                document.append((stream_name[1], section := Section()))
        for key, number in zip(parts[::2], parts[1::2], strict=False):
            if _has_letters(key) or open_values is None:
                section.append((key if _has_letters(key) else heading, open_values := []))
            open_values.append(number)
        # A row of a matrix continues on the next line; a scalar or a size does not.
        if len(parts) > 1 and _has_letters(line) and len(open_values or ()) < 3:
            heading, open_values = default_key, None
    return _split_header_rows(document)


def _normalise_line(line: str) -> str:
    line = _QUOTED_DECIMAL_COMMA.sub(r"\1.\2", _COMMENT.sub("", line)).replace("\u2212", "-")
    fields = re.split(r"[;\s]+", line.strip())
    if len(fields) > 1 and all(field.count(",") <= 1 for field in fields):
        return _DECIMAL_COMMA.sub(".", line)
    return line


def _has_letters(text: str) -> bool:
    return any(map(str.isalpha, text))


def _split_header_rows(section: Section) -> Section:
    """Replace `fx,fy,cx,cy` above four numbers with four entries."""
    entries = Section()
    for key, value in section:
        names = re.findall(r"\w+", key)
        if isinstance(value, Section):
            entries.append((key, _split_header_rows(value)))
        elif isinstance(value, list) and len(names) == len(value) > 1:
            entries.extend(zip(names, value, strict=True))
        else:
            entries.append((key, value))
    return entries
