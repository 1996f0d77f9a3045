"""Synthetic streams, whose true populations and change points are known."""
