"""Classifiers, one per module. The registry discovers every module that defines `CLASSIFIER`."""
