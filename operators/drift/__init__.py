"""Drift detection: the kind and onset of each change, and the recovery from it."""
