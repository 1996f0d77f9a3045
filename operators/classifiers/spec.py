"""Parse and format model specs: `name:option=value,option=value`."""

import re
from collections.abc import Mapping
from typing import Any, Literal, get_args, get_origin

import msgspec

from operators.classifiers.contract import Options
from operators.errors import UserError


def split_spec(spec: str) -> tuple[str, dict[str, str]]:
    name, _, assignments = spec.lower().replace("_", "-").partition(":")
    values: dict[str, str] = {}
    for assignment in filter(str.strip, assignments.split(",")):
        option, separator, value = (part.strip() for part in assignment.partition("="))
        if not separator:
            raise UserError(f"Cannot parse {assignment!r} in the model {spec!r}. Write name:option=value,option=value.")
        if option in values:
            raise UserError(f"The model {spec!r} sets {option!r} twice. Keep one.")
        values[option] = value
    return name.strip(), values


def join_spec(name: str, values: Mapping[str, Any]) -> str:
    assignments = ",".join(f"{option}={str(value).lower()}" for option, value in values.items())
    return f"{name}:{assignments}" if assignments else name


def get_option_names(options_type: type[Options]) -> list[str]:
    return [field.encode_name for field in msgspec.structs.fields(options_type)]


def parse_options[T: Options](options_type: type[T], values: Mapping[str, str], model_name: str) -> T:
    """Parse the entries of `values` that are fields of `options_type`, and ignore the others."""
    arguments = {
        field.name: _parse_value(values[field.encode_name], field, model_name)
        for field in msgspec.structs.fields(options_type)
        if field.encode_name in values
    }
    try:
        return options_type(**arguments)
    except ValueError as error:
        raise UserError(f"In the model {model_name}, {error}.") from None


def _parse_value(text: str, field: msgspec.structs.FieldInfo, model_name: str) -> Any:
    try:
        # msgspec parses only JSON numbers, so add the leading zero to a value such as .5.
        return msgspec.convert(re.sub(r"^(-?)\.", r"\g<1>0.", text), field.type, strict=False)
    except msgspec.ValidationError as error:
        is_choice = get_origin(field.type) is Literal
        reason = f"Choose from: {', '.join(get_args(field.type))}" if is_choice else error
        raise UserError(f"In the model {model_name}, {field.encode_name} cannot be {text!r}. {reason}.") from None
