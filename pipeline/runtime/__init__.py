"""The worker: one member of the consumer group, which runs a stream task for each assigned partition."""
