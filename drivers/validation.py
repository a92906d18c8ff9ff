"""Validate external JSON against a model, and report the first error in one line."""

import json
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from .errors import InputError

_Model = TypeVar("_Model", bound=BaseModel)


def parse_json_object(data: bytes, input_name: str) -> dict[str, Any]:
    """Parse `data`. `input_name` names it in errors."""
    try:
        value = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{input_name} is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise InputError(f"{input_name} must be a JSON object")
    return value


def validate_fields(model: type[_Model], fields: dict[str, Any], input_name: str) -> _Model:
    """Return `fields` as a `model`, or raise an `InputError` that names the invalid key."""
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        first_error = error.errors()[0]
        key = " ".join(".".join(map(str, first_error["loc"])).split())
        raise InputError(f"{input_name}: {key}: {first_error['msg']}") from None
