"""Event sources (synthetic streams and files), label scheduling and a rate-limited Kafka writer."""
