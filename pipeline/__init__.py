"""The application around the operators: command line, settings, Kafka runtime, checkpoints and reports."""
