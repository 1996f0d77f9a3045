"""Reads AFSTREAM_* variables, ignoring Kubernetes service links and reporting unknown names."""

import difflib
import os
import re
from collections.abc import Iterable

import click
from msgspec import inspect

from pipeline.cli.setting_fields import get_all_fields, get_variable_name, unwrap_type
from pipeline.reporting.terminal.text import escape_control_characters

# Kubernetes injects these for every Service, so one named afstream-metrics sets AFSTREAM_METRICS_PORT.
_SERVICE_LINK = re.compile(
    r"\w+_(SERVICE_HOST=|SERVICE_PORT(_\w+)?=|PORT=(tcp|udp|sctp)://|PORT_\d+_(TCP|UDP|SCTP)(_\w+)?=)"
)
_NON_SETTING_VARIABLES = ("AFSTREAM_CONFIG", "AFSTREAM_ELECTRICITY_URL")
_TEST_PREFIX = "AFSTREAM_TEST_"


class SettingOption(click.Option):
    """An option whose variable is ignored if it is a service link."""

    def resolve_envvar_value(self, ctx: click.Context) -> str | None:
        return super().resolve_envvar_value(ctx) if self.envvar in read_variables() else None


def read_variables() -> dict[str, str]:
    return {
        name: value
        for name, value in os.environ.items()
        if name.startswith("AFSTREAM_") and not _SERVICE_LINK.match(f"{name}={value}")
    }


def read_properties(field: inspect.Field) -> dict[str, str]:
    """Return the properties of a dict setting: AFSTREAM_KAFKA_SASL_PASSWORD sets `sasl.password`."""
    prefix = f"{get_variable_name(field)}_"
    return {
        name.removeprefix(prefix).lower().replace("_", "."): value
        for name, value in read_variables().items()
        if name.startswith(prefix)
    }


def warn_about_unknown_variables(command_fields: list[inspect.Field]) -> None:
    """Print each variable that no command reads, with the nearest valid name but without its value."""
    # Check the command's own fields first, to avoid importing every config class.
    if not (names := _select_unknown(read_variables(), command_fields)):
        return
    fields = get_all_fields()
    for name in _select_unknown(names, fields):
        # A misspelt prefix, as in AFSTREAM_KAFAK_SASL_PASSWORD, is compared with the same property name.
        property_suffix = "".join(name.split("_", 2)[2:])
        candidates = _list_names(fields) + [prefix + property_suffix for prefix in _list_prefixes(fields)]
        (nearest_name,) = difflib.get_close_matches(name.upper(), candidates, n=1, cutoff=0)
        message = f"Warning: {name} is not a setting and is ignored; did you mean {nearest_name}?"
        click.echo(escape_control_characters(message), err=True)


def _select_unknown(names: Iterable[str], fields: list[inspect.Field]) -> list[str]:
    valid_names, valid_prefixes = _list_names(fields), (_TEST_PREFIX, *_list_prefixes(fields))
    return sorted(name for name in names if name not in valid_names and not name.startswith(valid_prefixes))


def _list_names(fields: list[inspect.Field]) -> list[str]:
    return [*map(get_variable_name, fields), *_NON_SETTING_VARIABLES]


def _list_prefixes(fields: list[inspect.Field]) -> list[str]:
    dict_fields = (field for field in fields if isinstance(unwrap_type(field.type), inspect.DictType))
    return [f"{get_variable_name(field)}_" for field in dict_fields]
