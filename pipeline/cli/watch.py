"""`afstream watch`: the live dashboard."""

import time

import click
from rich.console import Console

from pipeline.cli.options import json_option, with_settings
from pipeline.cli.signals import suppress_interrupts
from pipeline.downstream.monitor import Monitor, open_display
from pipeline.kafka import clients
from pipeline.reporting.terminal.terminal import print_json
from pipeline.settings import ConnectionConfig

_CATCH_UP_TIMEOUT_SECONDS = 10.0


@click.command("watch")
@click.option("--once", is_flag=True, help="Print one frame and exit. Implied by --json.")
@with_settings(connection=ConnectionConfig)
@json_option
def command(once: bool, connection: ConnectionConfig, as_json: bool) -> None:
    """Show a running app's counts, error, λ and alerts until Ctrl-C. Read-only."""
    with suppress_interrupts(), clients.translate_kafka_errors(), Monitor(connection) as monitor:
        if once or as_json:
            _print_single_frame(monitor, as_json)
            return
        with open_display(Console()) as show_frame:
            while True:
                show_frame(monitor.read_frame())


def _print_single_frame(monitor: Monitor, as_json: bool) -> None:
    frame, deadline = monitor.read_frame(), time.monotonic() + _CATCH_UP_TIMEOUT_SECONDS
    while not monitor.reader.has_caught_up and time.monotonic() < deadline:
        frame = monitor.read_frame()
    if as_json:
        signals, alerts = frame.activity.get_latest_signals(), frame.activity.get_sorted_alerts()
        print_json({"status": frame.status, "keys": signals, "alerts": alerts})
    else:
        Console().print(frame)
