"""Pair classifiers, and the votes that turn them into scores."""
