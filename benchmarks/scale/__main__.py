"""Runs one case on a local broker with Kafka's default timeouts: python -m benchmarks.scale CASE."""

import json

import click

from benchmarks.scale import capacity, takeover
from pipeline.broker.local import LocalBroker

CASES = {
    "waiting": capacity.measure_pending_events,
    "keys": capacity.measure_many_keys,
    "ids": capacity.measure_unique_ids,
    "calibration": capacity.measure_calibration,
    "takeover": takeover.measure_takeover,
}


@click.command()
@click.argument("case", type=click.Choice(list(CASES)))
@click.option("--model", default="logistic", show_default=True)
@click.option("--events", "event_count", type=int, help="Override the case's default event count.")
def main(case: str, model: str, event_count: int | None) -> None:
    with LocalBroker(fast_start=False) as broker:
        for name, value in CASES[case](broker, model, *([event_count] if event_count else [])):
            print(f"{name}: {json.dumps(value)}", flush=True)


if __name__ == "__main__":
    main()
