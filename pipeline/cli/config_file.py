"""Reads settings from a TOML file."""

import difflib
import tomllib
from pathlib import Path
from typing import Any

from msgspec import inspect

from operators.errors import UserError
from pipeline.cli.setting_fields import get_all_fields


def read_config_file(path: Path) -> dict[str, Any]:
    """Return the values by kebab-case key. A key that no command accepts raises `UserError`."""
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise UserError(f"{path} is not TOML in UTF-8: {error}") from None
    values = {key.lower().replace("_", "-"): value for key, value in table.items()}
    valid_keys = [field.encode_name for field in get_all_fields()]
    for key in values.keys() - valid_keys:
        hint = "".join(f"; did you mean {match}?" for match in difflib.get_close_matches(key, valid_keys, n=1))
        raise UserError(f"{path}: there is no setting {key!r}{hint}")
    return values


def convert_toml_value(field_type: inspect.Type, value: Any) -> Any:
    """Accept a number for a string (`default-label = 0`) and a scalar for a tuple (`model = "qda"`)."""
    if isinstance(field_type, inspect.VarTupleType) and not isinstance(value, list):
        return [value]
    if isinstance(field_type, inspect.StrType) and isinstance(value, int | float):
        return _format_scalar(value)
    return value


def flatten_table(table: dict[str, Any], prefix: str = "") -> dict[str, str]:
    """Restore dotted keys: TOML parses an unquoted `sasl.username` as a nested table."""
    properties: dict[str, str] = {}
    for key, value in table.items():
        if isinstance(value, dict):
            properties |= flatten_table(value, f"{prefix}{key}.")
        else:
            properties[prefix + key] = _format_scalar(value)
    return properties


def _format_scalar(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
