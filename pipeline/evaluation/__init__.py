"""Prequential evaluation of models without a broker, and the evaluation report."""
