class RegistryUnavailableError(ConnectionError):
    """The Schema Registry did not respond. A worker retries the batch; other commands exit with the cause."""
