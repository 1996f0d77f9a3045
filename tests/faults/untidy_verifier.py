"""Verifies an app whose inputs have faulty times, disorder and outages, against a plain join on the true times."""

from collections import Counter, defaultdict

import numpy as np

from tests.faults.verifier import PartitionVerifier
from tests.support.processor import DAY

_MATURITY_WAITS = 4
"""An event must have finished once the features are this many times label-wait past it."""


def is_faulty(record):
    return record.ts not in (record.true_ts, record.true_ts - record.true_ts % DAY)


class UntidyPartitionVerifier(PartitionVerifier):
    """Each delivery must be sent only after the previous one has been processed."""

    def check_label_timing(self, is_backlog):
        """A label is in a prediction's future unless its true time is earlier, or it had already been delivered."""
        for key, events in self.events_by_key.items():
            true_ts, delivery, known_ts, known_delivery, has_faulty_record, is_learnable = map(
                np.array, zip(*map(self._describe_event, events), strict=True)
            )
            # Rows are predictions, and columns are the earlier events whose labels they may use.
            was_delivered = (delivery < delivery[:, None]) & (known_delivery <= delivery[:, None])
            is_known = is_learnable & (has_faulty_record | (known_ts <= true_ts[:, None]) | was_delivered)
            label_counts = np.array([self.prediction_label_counts[event.id] for event in events])
            if leak_count := ((label_counts > np.tril(is_known, -1).sum(axis=1)) & ~has_faulty_record).sum():
                yield f"leak: {leak_count} predictions for {key} used a label from their future"

    def check_join(self, is_backlog):
        yield from self._check_learnt_classes()
        features, labels, counts = self.features.first_by_id, self.labels.first_by_id, self.counts
        # In a join by id, the labels of other tasks are parked, and then unmatched.
        lost_count = len(labels) - counts["learnt"] - counts["held"]
        if lost_count != sum(counts[name] for name in ("late", "orphaned", "unmatched", "parked")):
            yield f"uncounted: {lost_count} labels were not joined, and the counts are {counts}"
        missing_count = sum(record.ts is None for record in (*features.values(), *labels.values()))
        if counts["suspect_times"] < missing_count:
            yield f"uncounted: {missing_count} records have no time, and suspect_times is {counts['suspect_times']}"

    def _describe_event(self, event):
        label = self.labels.first_by_id.get(event.id)
        if label is None:
            known_ts, has_default = event.true_ts + self.model_config.label_wait_ms, self.default_label is not None
            return event.true_ts, event.delivery, known_ts, event.delivery, is_faulty(event), has_default
        return event.true_ts, event.delivery, label.true_ts, label.delivery, is_faulty(event) or is_faulty(label), True

    def _check_learnt_classes(self):
        labels, class_counts = self.labels.first_by_id, self._get_class_counts()
        last_ts = max(event.true_ts for event in self.features.first_by_id.values())
        mature_ts = last_ts - _MATURITY_WAITS * self.model_config.label_wait_ms
        for key, events in self.events_by_key.items():
            required, optional_count = Counter(), 0
            for event in events:
                label = labels.get(event.id)
                if is_faulty(event) or (label and is_faulty(label)) or event.true_ts > mature_ts:
                    optional_count += 1
                elif (y := str(label.y) if label else self.default_label) is not None:
                    required[y] += 1
            if required - class_counts[key] or (class_counts[key] - required).total() > optional_count:
                yield f"joined: {key} has learnt {dict(class_counts[key])}, and a plain join gives {dict(required)}"

    def _get_class_counts(self):
        store, class_counts = self.processor.model_store, defaultdict(Counter)
        for model, key_index in enumerate(store.model_table["key"][: store.model_count]):
            for class_index, count in zip(store.class_indexes[model], store.class_counts[model], strict=True):
                if count:
                    key = store.keys.keys_by_index[key_index]
                    class_counts[key][store.label_encoder.class_names[class_index]] += int(count)
        return class_counts
