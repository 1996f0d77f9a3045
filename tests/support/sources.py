"""Helpers for the tests of event sources."""

import numpy as np


def collect_events(source):
    """Read a whole source into lists by field. `x` is a dict of lists, with None for NaN."""
    batches = list(source.read_batches())
    events = {name: [*getattr(batch, name) for batch in batches] for name in ("ids", "ts", "keys", "y")}
    names = source.feature_names
    features = [dict(zip(names, batch.x.T, strict=True)) if names else batch.x for batch in batches]
    events["x"] = {
        name: [None if cell != cell else cell for cell in np.concatenate([x[name] for x in features]).tolist()]
        for name in features[0]
    }
    events["label_ts"] = [*batch.label_ts for batch in batches if batch.label_ts is not None]
    return events


def write_file(directory, content, name="table.csv"):
    path = directory / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path
