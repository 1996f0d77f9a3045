"""The interface through which the runtime drives a partition's state machine."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from operators.columnar.batches import MergedBatch
from operators.config import ProcessorConfig
from operators.event_time.input_merger import InputMerger
from operators.features.encoder import FeatureEncoder
from operators.processor.results import ProcessorResult, ProcessorStatus
from operators.state.schema import LogEntry


class Processor(Protocol):
    """A deterministic state machine for one partition.

    An implementation must not perform I/O or read a clock. Replaying its log entries in order, on top of
    the preceding snapshot, must reproduce its state exactly.

    The runtime never calls two methods concurrently, but may call them from different threads. It discards
    the processor if a method raises or a transaction fails, so an implementation needs no rollback.
    """

    @property
    def feature_encoder(self) -> FeatureEncoder:
        """The encoder with which the runtime must deserialize this partition's features.

        Deserialization runs ahead of `process_batch` and may add columns, so the implementation must
        accept columns that no processed record has used. It never runs during a call to `process_batch`.
        The encoder is not stored, and `create_input_merger` resets it. Process each deserialized row exactly once.
        """

    def create_input_merger(
        self, get_source: Callable[[Any], dict[str, Any]], label_partitions: Sequence[int], /
    ) -> InputMerger:
        """Return an empty merger that continues from the watermarks of the last processed batch.

        Called after `configure`. The runtime must process every batch that it takes from the merger, in order.
        """

    def configure(self, config: ProcessorConfig, /) -> tuple[LogEntry | None, list[dict[str, Any]]]:
        """Apply `config`, and return the log entry for the change and the alerts that it raised.

        Called on every assignment, before the first batch. Must return `(None, [])` if `config` is already
        in effect, and must raise `UserError` if the state is incompatible with it.
        """

    def process_batch(self, batch: MergedBatch, /) -> tuple[LogEntry, ProcessorResult]:
        """Process every record of `batch`, and return the log entry and the outputs.

        State and outputs must not depend on batch boundaries. Later calls must not mutate either return
        value: the runtime retains them until it commits them in one transaction.
        """

    def create_snapshot(self) -> Any:
        """Return the complete state, in a form that `pipeline.checkpoint.codec` encodes.

        Later calls must not mutate the snapshot: the runtime writes it over several transactions, while
        processing continues.
        """

    def get_status(self) -> ProcessorStatus:
        """Called on every commit, so it must be cheap and have no side effects."""
