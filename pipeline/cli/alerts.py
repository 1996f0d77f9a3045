"""`afstream alerts`: print alerts, and optionally deliver them to a webhook."""

import click

from operators.processor.alerting import Alert
from pipeline.cli.options import json_option, with_settings
from pipeline.cli.signals import suppress_interrupts
from pipeline.downstream.alerts import AlertConsumerConfig, consume_alerts
from pipeline.downstream.webhook import Webhook
from pipeline.kafka import clients
from pipeline.reporting.terminal.terminal import print_json
from pipeline.reporting.terminal.text import escape_control_characters, format_timestamp
from pipeline.settings import ConnectionConfig

_MAX_ATTEMPTS_UNTIL_END = 8


@click.command("alerts")
@click.option("--until-end", is_flag=True, help="Stop at the topic's current end offsets.")
@with_settings(consumer=AlertConsumerConfig, connection=ConnectionConfig)
@json_option
def command(until_end: bool, consumer: AlertConsumerConfig, connection: ConnectionConfig, as_json: bool) -> None:
    """Follow the alert topic from the consumer group's committed offsets."""
    webhook = None
    # A group's members split the alerts, so an interactive consumer must not join a webhook's group.
    default_group = f"{connection.app}.alerts"
    if consumer.webhook is not None:
        webhook = Webhook(consumer.webhook, _MAX_ATTEMPTS_UNTIL_END if until_end else None)
        default_group += f"-webhook-{webhook.fingerprint}"

    def handle_alert(alert: Alert) -> None:
        if webhook:
            webhook.deliver_alert(alert)
        if as_json:
            print_json(alert)
        else:
            click.echo(_format_alert(alert))

    with clients.translate_kafka_errors(), suppress_interrupts():
        consume_alerts(connection, consumer.group or default_group, until_end, handle_alert)


def _format_alert(alert: Alert) -> str:
    parts = [format_timestamp(alert.get("ts")), *map(alert.get, ("id", "key", "kind", "message"))]
    if closed_id := alert.get("closes"):
        parts.append(f"(closes {closed_id})")
    return "  ".join(escape_control_characters(part) for part in parts if part is not None)
