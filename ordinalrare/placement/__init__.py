"""Learning to Place: a pair classifier and voters place a new case among the training cases.

``api`` is the entry point. ``predictors`` converts a ``Sample`` to ``TrainingData``, and
``training`` fits a ``PlacementModel`` to it, using the array-level packages ``data`` (encoding and
folds), ``pairwise`` (pair classifiers and votes) and ``distribution`` (predictive distributions).
``record`` joins the model and its sample in the frozen ``L2PFit``.

``prediction``, ``evaluation`` and ``case_explanations`` apply an ``L2PFit`` to new rows, and
``report`` formats and plots their output. ``results`` holds the record and delegates to them.
"""

from ordinalrare.placement.api import l2p
from ordinalrare.placement.prediction import L2PPrediction
from ordinalrare.placement.report.placement import PlacementReport
from ordinalrare.placement.results import L2PResults

__all__ = ["L2PPrediction", "L2PResults", "PlacementReport", "l2p"]
