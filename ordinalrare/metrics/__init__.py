"""Scores for rare levels of an ordered outcome, and for heavy-tailed outcomes."""

from ordinalrare.metrics.rare import brier_score, calibration_curve, calibration_error, log_loss
from ordinalrare.metrics.tails import (
    decile_auc,
    emd,
    ks,
    mean_absolute_log_error,
    tail_ratio,
    tail_scores,
    threshold_auc,
    threshold_roc,
)

__all__ = [
    "brier_score",
    "calibration_curve",
    "calibration_error",
    "decile_auc",
    "emd",
    "ks",
    "log_loss",
    "mean_absolute_log_error",
    "tail_ratio",
    "tail_scores",
    "threshold_auc",
    "threshold_roc",
]
