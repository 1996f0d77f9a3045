"""A worker's logs, metrics and health probes. This package does not depend on the runtime."""
