"""Terminal and HTML rendering. It has no dependency on Kafka."""
