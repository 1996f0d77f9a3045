"""A worker's Prometheus metrics. None is labelled by key, so cardinality depends only on the partitions."""

from collections.abc import Iterator
from dataclasses import dataclass

from prometheus_client import Histogram, Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from operators.join.outcomes import EVENT_OUTCOMES, FEATURE_OUTCOMES, LABEL_OUTCOMES
from pipeline.telemetry.stats import WorkerStats

_PENDING_OUTCOMES = ("waiting", "parked", "held")
"""These counts can decrease, so they are not exported as counters."""
_FINAL_OUTCOMES = [
    outcome
    for outcome in dict.fromkeys(FEATURE_OUTCOMES + EVENT_OUTCOMES + LABEL_OUTCOMES)
    if outcome not in _PENDING_OUTCOMES
]


@dataclass(eq=False)
class WorkerMetrics(Collector):
    stats: WorkerStats

    def collect(self) -> Iterator[Metric]:
        yield from self._collect_counters()
        yield from self._collect_gauges()
        for histogram in (self.stats.commit_histogram, self.stats.latency_histogram, self.stats.restore_histogram):
            yield _collect_histogram(histogram)

    def _collect_counters(self) -> Iterator[Metric]:
        counts = self.stats.outcome_counts.copy()
        record_counts = {side: counts[side] for side in ("features", "labels")}
        final_counts = {outcome: counts[outcome] for outcome in _FINAL_OUTCOMES}
        yield _build_counter("records", "Input records committed.", "side", record_counts)
        yield _build_counter("outcomes", "Final outcomes of records and events.", "outcome", final_counts)
        yield _build_counter("alerts", "Alerts published.", "kind", self.stats.alert_counts.copy())
        yield CounterMetricFamily(
            "afstream_recoveries", "Restarts from the checkpoint after a failure.", self.stats.recovery_count
        )

    def _collect_gauges(self) -> Iterator[Metric]:
        lag = GaugeMetricFamily("afstream_lag_records", "Input not yet processed.", labels=["topic", "partition"])
        for (topic, partition), record_count in self.stats.lag.items():
            lag.add_metric([topic, str(partition)], record_count)
        pending_events = _create_partition_gauge("waiting_events", "Events that wait for a label.")
        early_labels = _create_partition_gauge("parked_labels", "Labels that wait for a feature.")
        models = _create_partition_gauge("models", "Models in memory, including the shared model.")
        for partition, status in self.stats.statuses.copy().items():
            pending_events.add_metric([str(partition)], status.counts["waiting"])
            early_labels.add_metric([str(partition)], status.counts["parked"])
            models.add_metric([str(partition)], status.model_count)
        yield from (lag, pending_events, early_labels, models)
        yield GaugeMetricFamily("afstream_ready", "1 while /ready returns 200.", self.stats.is_ready)
        yield GaugeMetricFamily("afstream_stalled_partitions", "Partitions that are stalled.", len(self.stats.stalls))
        for name, mean in self.stats.signal_means.copy().items():
            yield GaugeMetricFamily(f"afstream_{name}", f"The mean {name} of recent signals.", mean)


def _build_counter(name: str, description: str, label_name: str, counts: dict[str, int]) -> Metric:
    family = CounterMetricFamily(f"afstream_{name}", description, labels=[label_name])
    for label_value, count in counts.items():
        family.add_metric([label_value], count)
    return family


def _create_partition_gauge(name: str, description: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"afstream_{name}", description, labels=["partition"])


def _collect_histogram(histogram: Histogram) -> Metric:
    """Omit the `_created` sample, which the text format would expose as an additional gauge."""
    (family,) = histogram.collect()
    family.samples = [sample for sample in family.samples if not sample.name.endswith("_created")]
    return family
