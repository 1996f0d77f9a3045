"""Prediction with trained models, and the model files that store them."""
