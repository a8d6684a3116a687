"""Scores, calibration and resampling."""
