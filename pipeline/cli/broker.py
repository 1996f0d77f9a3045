"""`afstream broker`: a local Apache Kafka in the foreground."""

from pathlib import Path

import click

from pipeline.broker.local import LocalBroker
from pipeline.cli.signals import suppress_interrupts


@click.command()
@click.option("--port", type=click.IntRange(1, 65535), default=9092, show_default=True, help="Port on 127.0.0.1.")
@click.option(
    "--data-dir",
    type=click.Path(file_okay=False, path_type=Path),
    help="Persist topics in this directory. By default they are deleted on exit.",
)
def command(port: int, data_dir: Path | None) -> None:
    """Run a single-node Apache Kafka on loopback until Ctrl-C."""
    with suppress_interrupts(), LocalBroker(port, data_dir, fast_start=False) as broker:
        note = f"Data is kept in {data_dir}." if data_dir else "Data is deleted on exit; --data-dir keeps it."
        click.echo(f"Kafka is ready at {broker.bootstrap}. {note} Ctrl-C stops it.")
        broker.node.process.wait()
        raise broker.node.create_error("stopped")
