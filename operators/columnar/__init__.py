"""Batch and column types, which need no Python object per row."""
