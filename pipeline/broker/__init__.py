"""Apache Kafka on loopback, without Docker or a system Java installation."""
