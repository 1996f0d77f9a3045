"""Exports models from an app's checkpoints to a model file, and imports them."""
