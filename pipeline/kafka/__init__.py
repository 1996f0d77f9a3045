"""Kafka clients, topic administration, and consumer group queries."""
