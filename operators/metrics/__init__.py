"""Prequential metrics in bounded memory: each label scores the prediction made before it arrived."""
