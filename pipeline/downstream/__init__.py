"""Consumers of the output topics: alert delivery, the live dashboard, and dead-letter correction."""
