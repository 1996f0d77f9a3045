"""The benchmark modes. Each prepares its inputs and yields its measurement functions by name."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import msgspec

from benchmarks.kafka.command_cost import Cost, check_event_count, measure_command, measure_json_command
from benchmarks.kafka.latency import Latency, measure_latency
from benchmarks.kafka.processes import BenchmarkError, start_processes
from benchmarks.kafka.systems import (
    AFSTREAM,
    SYSTEMS,
    define_afstream_replay,
    define_afstream_run,
    define_kafka_streams,
)
from benchmarks.kafka.throughput import Rate, compute_steady_rate, measure_throughput, sample_progress
from benchmarks.kafka.topics import Topics
from benchmarks.kafka.workload import Workload, write_backlog, write_table
from tests.support.registry import LoopbackRegistry

Result = Rate | Latency | Cost
Cases = dict[str, Callable[[], Result]]

WORKLOAD_VARIANTS = {
    "headline": {},
    "json": {"encode_feature": msgspec.json.encode, "encode_label": msgspec.json.encode},
    "named": {"shape": "named"},
    "categorical": {"shape": "categorical"},
    "labels-by-id": {"labels_keyed_by_id": True},
    "d-2": {"dimensions": 2},
    "d-20": {"dimensions": 20},
    "d-200": {"dimensions": 200},
    "keys-1": {"keys": 1},
    "keys-100000": {"keys": 100_000},
    "partitions-1": {"partitions": 1},
    "partitions-64": {"partitions": 64},
    "million-waiting": {"delay": 1_000_000},
}


@dataclass(frozen=True)
class BenchmarkContext:
    topics: Topics
    workload: Workload
    model: str
    electricity: Path | None = None
    """If None, `evaluate` downloads the file."""


@contextmanager
def create_backlog(topics: Topics, workload: Workload) -> Iterator[str]:
    with topics.create_app(workload.partitions, "features", "labels") as source:
        write_backlog(workload, topics.bootstrap, source)
        yield source


def warm_broker(context: BenchmarkContext) -> None:
    """Trigger the broker's JIT compilation, which would otherwise penalise the first system."""
    with create_backlog(context.topics, context.workload) as source:
        for name in ("bare", "logistic", "bare"):
            measure_throughput(context.topics, source, context.workload, SYSTEMS[name])


@contextmanager
def prepare_throughput_cases(context: BenchmarkContext) -> Iterator[Cases]:
    with create_backlog(context.topics, context.workload) as source:
        measure_case = partial(measure_throughput, context.topics, source, context.workload)
        yield {name: partial(measure_case, system) for name, system in SYSTEMS.items()}


@contextmanager
def prepare_latency_cases(context: BenchmarkContext) -> Iterator[Cases]:
    systems = (define_kafka_streams("defaults"), define_afstream_run(context.model), define_afstream_run("auto"))
    yield {item.name: partial(measure_latency, context.topics, context.workload, item) for item in systems}


@contextmanager
def prepare_worker_cases(context: BenchmarkContext) -> Iterator[Cases]:
    with create_backlog(context.topics, context.workload) as source:
        measure_case = partial(
            measure_throughput, context.topics, source, context.workload, define_afstream_run(context.model)
        )
        yield {f"workers-{process_count}": partial(measure_case, process_count) for process_count in (1, 2, 4)}


@contextmanager
def prepare_command_cases(context: BenchmarkContext) -> Iterator[Cases]:
    with create_backlog(context.topics, context.workload) as source:
        measure_case = partial(measure_throughput, context.topics, source, context.workload)
        yield {
            "run": partial(measure_case, define_afstream_run(context.model, "--until-end")),
            "replay": partial(measure_case, define_afstream_replay(context.model)),
            "produce": partial(measure_produce, context.topics, context.workload),
        }


@contextmanager
def prepare_width_cases(context: BenchmarkContext) -> Iterator[Cases]:
    def measure_case(case: Workload, *options: str) -> Rate:
        # Bound the bytes of wide workloads, keep 20 events per key, and add the delay as warm-up.
        events = max(case.events * 40 // max(40, case.dimensions), 20 * case.keys)
        case = replace(case, events=events + case.delay)
        with create_backlog(context.topics, case) as source:
            return measure_throughput(
                context.topics, source, case, define_afstream_run(context.model, "--until-end", *options)
            )

    cases = {
        name: partial(measure_case, replace(context.workload, **changes)) for name, changes in WORKLOAD_VARIANTS.items()
    }
    with LoopbackRegistry() as registry:
        avro = replace(
            context.workload,
            events=context.workload.events // 2,
            encode_feature=registry.create_avro_serializer(
                build_avro_schema("x", {"type": "array", "items": "double"})
            ),
            encode_label=registry.create_avro_serializer(build_avro_schema("y", "int")),
        )
        yield cases | {"avro": partial(measure_case, avro, "--schema-registry", registry.url)}


@contextmanager
def prepare_growth_cases(context: BenchmarkContext) -> Iterator[Cases]:
    """Run each command on the workload, and on one with ten times as many events."""
    topics, model = context.topics, ("--model", context.model)

    def measure_produce_cost(workload: Workload) -> Cost:
        with topics.create_app(workload.partitions, "features", "labels") as app:
            cost, sent = measure_json_command(*build_produce_arguments(topics, app, workload))
        return check_event_count(cost, sent["events"], workload.events)

    def measure_run_cost(workload: Workload) -> Cost:
        with topics.create_app(workload.partitions, "features", "labels") as app:
            measure_command(*build_produce_arguments(topics, app, workload))
            connection = "--bootstrap", topics.bootstrap, "--app", app
            cost, _ = measure_command("run", *connection, *model, "--until-end")
            return check_event_count(
                cost, measure_json_command("status", *connection)[1]["counts"]["learnt"], workload.events
            )

    def measure_evaluate_cost(workload: Workload, newest_first: bool = False) -> Cost:
        with tempfile.TemporaryDirectory() as directory:
            write_table(workload, path := Path(directory, "events.csv"), newest_first)
            columns = "--time", "time", "--key", "shop", "--delay", workload.delay
            cost, scores = measure_json_command("evaluate", "table", path, *columns, *model)
        return check_event_count(cost, scores["events"], workload.events)

    commands = {
        "produce": measure_produce_cost,
        "run": measure_run_cost,
        "evaluate": measure_evaluate_cost,
        "evaluate-newest-first": partial(measure_evaluate_cost, newest_first=True),
    }
    sizes = {"": context.workload, "-x10": replace(context.workload, events=10 * context.workload.events)}
    yield {name + size: partial(item, sizes[size]) for name, item in commands.items() for size in sizes}


@contextmanager
def prepare_start_cases(context: BenchmarkContext) -> Iterator[Cases]:
    def measure_second_run(*arguments: object) -> Cost:
        measure_command(*arguments)
        return measure_command(*arguments)[0]

    def measure_first_prediction() -> Cost:
        cost, outcome = measure_json_command("demo", "--seconds", 2)
        return cost._replace(seconds=outcome["first_prediction_seconds"])

    yield {
        "help": partial(measure_second_run, "--help"),
        "evaluate-electricity": partial(
            measure_second_run, "evaluate", "electricity", *filter(None, [context.electricity])
        ),
        "demo-first-prediction": measure_first_prediction,
    }


def build_avro_schema(name: str, value_type: str | dict) -> dict:
    fields = {"id": "long", "ts": "long", name: value_type}
    return {
        "type": "record",
        "name": name,
        "fields": [{"name": field_name, "type": field_type} for field_name, field_type in fields.items()],
    }


def build_produce_arguments(topics: Topics, app: str, workload: Workload) -> list[str]:
    shape = {"events": workload.events, "dimensions": workload.dimensions, "keys": workload.keys}
    options = {"bootstrap": topics.bootstrap, "app": app, "delay": workload.delay, **shape}
    return ["produce", "gaussian", *(f"--{name}={value}" for name, value in options.items())]


def measure_produce(topics: Topics, workload: Workload) -> Rate:
    """Track the label topic, because an event is complete when its label has been sent."""
    with topics.create_app(workload.partitions, "features", "labels") as app:
        features, labels = (
            partial(topics.get_committed_count, f"{app}.{suffix}", workload.partitions)
            for suffix in ("features", "labels")
        )
        with start_processes([AFSTREAM, *build_produce_arguments(topics, app, workload)]) as processes:
            samples = sample_progress(processes, labels, workload.events, quiet_seconds=10)
        if min(features(), labels()) < workload.events:
            raise BenchmarkError(f"it sent {features():,} features and {labels():,} labels")
    return compute_steady_rate(samples, workload.delay, workload.events)
