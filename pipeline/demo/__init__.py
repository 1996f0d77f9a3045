"""The end-to-end demo: a synthetic stream, a consumer group of workers, and the live dashboard."""
