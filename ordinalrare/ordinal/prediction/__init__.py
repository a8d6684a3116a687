"""Predictions for rows, and their intervals."""
