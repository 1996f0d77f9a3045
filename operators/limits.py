"""Limits on the size and cardinality of records. Each is far above what real topics hold."""

MAX_RECORD_BYTES = 1 << 20
MAX_RECORD_VALUES = 10_000
MAX_DEPTH = 16
MAX_COLUMNS = 1024
"""Applies to a list of numbers, and to a partition's named features."""
MAX_CLASSES = 100
MAX_ID_LENGTH = 1024
MAX_KEY_BYTES = 1024
MAX_NAME_LENGTH = 256
"""Applies to a label, a feature name, and a category that gets a one-hot column."""
MAX_FUTURE_MS = 3_600_000
"""How far a record's time may be ahead of its Kafka timestamp."""
