"""A task's state in its partition of the compacted state topic: a snapshot, and the changelog after it."""
