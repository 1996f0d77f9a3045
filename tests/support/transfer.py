"""Streams whose keys meet their categories and classes in different orders."""

import numpy as np

from tests.support.processor import SECOND, make_feature, make_label

COUNTRIES = ["PT", "GB", "FR", "US"]


def make_keyed_events(count, keys, named=True, first=0, seed=0):
    """Features, and labels that come at once. `keys` is drawn from, so a repeated key is a busier one."""
    rng = np.random.default_rng(seed)
    features, labels = [], []
    for index in range(first, first + count):
        key, country, (u, v) = (keys[rng.integers(len(keys))], rng.integers(4), rng.normal(size=2).tolist())
        x = {"amount": u, "country": COUNTRIES[country], "hour": v} if named else [u, float(country), v]
        y = "bad" if u + country - 1.5 + v * (key[-1] % 3 - 1) > rng.logistic() / 2 else "good"
        features.append(make_feature(index, 2 * index * SECOND, x, key))
        labels.append(make_label(index, (2 * index + 1) * SECOND, y, key))
    return features, labels
