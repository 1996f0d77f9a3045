"""`afstream demo`: the whole pipeline on a synthetic stream."""

from collections import Counter
from typing import Any

import click
from rich.console import Console

from pipeline.cli.options import json_option
from pipeline.cli.signals import suppress_interrupts
from pipeline.demo.runner import PARTITION_COUNT, DemoConfig, DemoResult, run_demo
from pipeline.kafka import clients
from pipeline.reporting.terminal.terminal import print_json

_DEFAULT_RATE, _DEFAULT_SECONDS = 2000, 30
_SIGINT_EXIT_CODE = 130
_WORKER_COUNT = click.IntRange(1, PARTITION_COUNT)


@click.command("demo")
@click.option("--bootstrap", help="Use these brokers instead of starting one.")
@click.option("--app", help="A new app, whose topics are kept on --bootstrap's brokers.")
@click.option("--model", default="auto", show_default=True, help="The workers' model.")
@click.option("--workers", "worker_count", type=_WORKER_COUNT, default=2, show_default=True, help="Worker processes.")
@click.option(
    "--events", type=click.IntRange(1, 10**8), help=f"Events to send.  [default: {_DEFAULT_RATE:,} per second]"
)
@click.option("--seconds", type=click.IntRange(1, 36_000), help=f"How long to send for.  [default: {_DEFAULT_SECONDS}]")
@json_option
def command(events: int | None, seconds: int | None, as_json: bool, **options: Any) -> None:
    """Run the pipeline on a drifting stream, with a live dashboard. AFSTREAM_* settings do not apply."""
    rate = max(1.0, events / seconds) if events and seconds else _DEFAULT_RATE
    event_count = events or _DEFAULT_RATE * (seconds or _DEFAULT_SECONDS)
    config = DemoConfig(**options, event_count=event_count, events_per_second=rate)
    result = DemoResult()
    with suppress_interrupts(), clients.translate_kafka_errors():
        run_demo(config, Console(stderr=as_json, highlight=False), result)
    if as_json:
        print_json(result)
    else:
        click.echo(_format_summary(result))
    if not result.finished:
        raise SystemExit(_SIGINT_EXIT_CODE)


def _format_summary(result: DemoResult) -> str:
    if result.error is None:
        return "\nStopped before the first prediction."
    alert_counts = Counter(alert["kind"] for alert in result.alerts)
    return (
        f"\n{'Finished' if result.finished else 'Stopped early'}.\n"
        f"  events       {result.events:,} sent, {result.learnt:,} learnt\n"
        f"  predictions  {result.predictions:,}, none twice; "
        f"the first after {result.first_prediction_seconds:.1f} s\n"
        f"  workers      {result.workers}\n"
        f"  error        {result.error:.4f}\n"
        f"  alerts       {', '.join(f'{count} {kind}' for kind, count in alert_counts.items()) or 'none'}\n"
        "Next, score a file of your own: afstream evaluate table FILE --report report.html"
    )
