"""Shared options, and the binding of config classes to flags, AFSTREAM_* variables and TOML keys."""

import functools
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import msgspec
from msgspec import inspect

from operators.errors import UserError
from pipeline.cli.config_file import convert_toml_value, flatten_table, read_config_file
from pipeline.cli.environment import SettingOption, read_properties, warn_about_unknown_variables
from pipeline.cli.setting_fields import get_fields, get_variable_name, unwrap_type

type Command = Callable[..., Any]

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
OUTPUT_FILE = click.Path(dir_okay=False, writable=True, path_type=Path)

_OPTION_TYPES = {inspect.IntType: int, inspect.FloatType: float, inspect.BoolType: bool}
_PROPERTY_NAME = re.compile(r"[\w.-]+")


def check_output_directory(_context: click.Context, _option: click.Parameter, path: Path | None) -> Path | None:
    """An option callback that fails early for a file that is written only when the command finishes."""
    if path and not path.parent.is_dir():
        raise click.BadParameter(f"there is no directory {click.format_filename(path.parent)}")
    return path


def with_settings(**config_classes: type[msgspec.Struct]) -> Callable[[Command], Command]:
    """Add an option for each field of `config_classes`, and pass the command an instance of each class.

    A flag takes precedence over an environment variable, and that over the config file.
    """

    fields = [*get_fields(config_class) for config_class in config_classes.values()]

    def add_options(command: Command) -> Command:
        @functools.wraps(command)
        def invoke_command(*arguments: Any, config: Path | None, **options: Any) -> Any:
            warn_about_unknown_variables(fields)
            file_values = read_config_file(config) if config else {}
            configs = {
                keyword: _build_config(config_class, options, file_values)
                for keyword, config_class in config_classes.items()
            }
            return command(*arguments, **options, **configs)

        for field in reversed(fields):
            _create_option(field)(invoke_command)
        return click.option(
            "--config",
            envvar="AFSTREAM_CONFIG",
            type=EXISTING_FILE,
            help="A TOML file of settings, with the names of these flags as keys.",
        )(invoke_command)

    return add_options


def _create_option(field: inspect.Field) -> Callable[[Command], Command]:
    field_type, flag, default = unwrap_type(field.type), f"--{field.encode_name}", field.default
    help_text = (getattr(field.type, "extra_json_schema", None) or {}).get("description", "")
    if default not in (None, (), "", msgspec.NODEFAULT) and not isinstance(default, bool):
        help_text += f"  [default: {' '.join(default) if isinstance(default, tuple) else default}]"
    option_type: Any = _OPTION_TYPES.get(type(field_type), str)
    if isinstance(field_type, inspect.LiteralType):
        option_type = click.Choice(field_type.values)
    return click.option(
        f"{flag}/--no-{field.encode_name}" if option_type is bool else flag,
        f"setting_{field.name}",
        cls=SettingOption,
        type=option_type,
        default=None,
        multiple=isinstance(field_type, inspect.VarTupleType | inspect.DictType),
        envvar=get_variable_name(field),
        help=help_text,
    )


def _build_config(
    config_class: type[msgspec.Struct], options: dict[str, Any], file_values: dict[str, Any]
) -> msgspec.Struct:
    """Build a `config_class`, and remove its fields from `options`."""
    values = {}
    for field in get_fields(config_class):
        key, field_type = field.encode_name, unwrap_type(field.type)
        option_value = options.pop(f"setting_{field.name}")
        if isinstance(field_type, inspect.DictType):
            values[key] = _merge_properties(field, option_value or (), file_values.get(key, {}))
        elif option_value not in (None, ()):
            values[key] = option_value
        elif key in file_values:
            values[key] = convert_toml_value(field_type, file_values[key])
    try:
        return msgspec.convert(values, config_class, strict=False)
    except msgspec.ValidationError as error:
        raise UserError(re.sub(r"(.*) - at `\$\.(.*)`", r"\2: \1", str(error))) from None


def _merge_properties(field: inspect.Field, pairs: tuple[str, ...], toml_table: Any) -> dict[str, str]:
    """Reject a malformed name without quoting it: it may contain a secret, which a client would echo."""
    if isinstance(toml_table, dict) and all("=" in pair for pair in pairs):
        properties = flatten_table(toml_table) | read_properties(field)
        properties |= dict(pair.split("=", 1) for pair in pairs)
        if all(map(_PROPERTY_NAME.fullmatch, properties)):
            return properties
    raise UserError(f"{field.encode_name} takes name=value, or a [{field.encode_name}] table in TOML")
