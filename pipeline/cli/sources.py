"""Builds a command group with one subcommand per source, and adds the label timing options."""

from collections.abc import Callable
from typing import Any

import click

from pipeline.cli.files import FILE_SOURCES
from pipeline.cli.synthetic import SYNTHETIC_SOURCES
from pipeline.reporting.terminal.text import escape_control_characters
from producers.source import Source
from producers.timing import LabelDelay, LabelTiming

_DELAY_HELP = "The label delay: in events (48), in time (2h), or at random (10..100, 1h..3d)."
_PATTERN_HELP = "credit: good outcomes after the delay, bad ones at any time before. fraud: only bad ones."
_PATTERNS = click.Choice(["all", "credit", "fraud"])
_TIMING_OPTIONS = [
    click.Option(["--delay"], default="0", show_default=True, help=_DELAY_HELP),
    click.Option(["--timing", "pattern"], type=_PATTERNS, default="all", show_default=True, help=_PATTERN_HELP),
    click.Option(["--bad-class"], default="1", show_default=True, help="The bad outcome, for --timing."),
    click.Option(["--delay-seed"], type=click.IntRange(min=0), default=0, help="Seeds random delays."),
]


def create_source_group(name: str, help: str, action: Callable[..., Any]) -> click.Group:
    """`action(source, timing, **its options)` must be decorated with its click options."""
    action_command = click.command()(action)
    commands = [_combine_commands(source, action_command) for source in (*FILE_SOURCES, *SYNTHETIC_SOURCES)]
    return click.Group(name, commands, help=help, subcommand_metavar="SOURCE [FILE...] [OPTIONS]")


def _combine_commands(source: click.Command, action: click.Command) -> click.Command:
    def run_action(delay: str, pattern: Any, bad_class: str, delay_seed: int, **arguments: Any) -> Any:
        assert source.callback and action.callback
        timing = LabelTiming(LabelDelay.parse(delay), pattern, bad_class, delay_seed)
        source_arguments = {str(param.name): arguments.pop(str(param.name)) for param in source.params}
        event_source: Source = source.callback(**source_arguments)
        for note in event_source.notes:
            click.echo(escape_control_characters(note), err=True)
        return action.callback(event_source, timing, **arguments)

    params = [*source.params, *_TIMING_OPTIONS, *action.params]
    return click.Command(source.name, callback=run_action, params=params, help=source.help)
