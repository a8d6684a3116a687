"""The results class that ``l2p`` returns."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import pandas as pd
from numpy.typing import ArrayLike

from ordinalrare import archive
from ordinalrare.arguments import validate_quantile_levels, validate_scalar_threshold
from ordinalrare.design import Rows, UnseenPolicy
from ordinalrare.design.dask.scan import is_dask, map_lazily
from ordinalrare.display import Document
from ordinalrare.exceptions import DataError
from ordinalrare.placement import evaluation
from ordinalrare.placement.case_explanations import explain_cases, read_request
from ordinalrare.placement.distribution.model import HeldOutPredictions
from ordinalrare.placement.prediction import L2PPrediction, L2PPredictor
from ordinalrare.placement.record import L2PFit
from ordinalrare.placement.refit import ensure_cross_validated
from ordinalrare.placement.report import calibration_plots, plots
from ordinalrare.placement.report.placement import PlacementReport
from ordinalrare.placement.report.summary import build_summary
from ordinalrare.placement.serialization import dump_fit
from ordinalrare.placement.training.explanation import Explainer
from ordinalrare.placement.training.model import PredictionKind

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class L2PResults:
    """A fitted Learning to Place model, made by ``l2p``.

    Methods that take ``new`` accept a DataFrame, a dict or one row as a Series, and default to the
    training rows. A row with a missing predictor is scored, unless the fit dropped or refused such
    rows, and then gives NaN. So is a factor level that the fit did not have; ``unseen="raise"``
    makes that an error, and ``"nan"`` gives NaN. The default, ``"auto"``, warns if no row has a
    known label of some factor, or if a new label looks misspelled; ``"score"`` does not warn.

    Attributes
    ----------
    formula : str
        The model's formula.
    nobs : int
        The number of known cases.
    record : L2PFit
        The frozen record of the fit. A vote by a classifier other than the default is
        cross-validated only when first needed, and a complete record then takes its place.
    """

    def __init__(self, record: L2PFit) -> None:
        self.record = record
        self.formula = record.sample.formula
        self.nobs = record.nobs

    def __repr__(self) -> str:
        return f"<L2PResults of {self.formula!r} on {self.nobs:,} cases; see summary(), report()>"

    def predict(
        self, new: Any = None, which: PredictionKind = "placement", *, unseen: UnseenPolicy = "auto"
    ) -> Any:
        """Return the placement of each case of ``new``, or the prediction that ``which`` names.

        Parameters
        ----------
        new : DataFrame, dict, Series or Dask DataFrame, optional
            The cases. The result for a Dask DataFrame is lazy.
        which : {"placement", "median", "mean", "percentile"}
            Placements keep the outcome's spread. The median is the typical outcome, and closest
            case by case. Means add up to an expected total. The percentile, from 0 to 100, is the
            case's rank, which also orders the cases that are all placed at zero.
        unseen : {"auto", "score", "raise", "nan"}
            What to do with a factor level that the fit did not have.

        Returns
        -------
        Series
            Under the index of ``new``.
        """
        needs_cross_validation = self.record.model.needs_cross_validation(which)
        return self._apply_predictor(
            partial(L2PPredictor.predict, which=which), new, unseen, needs_cross_validation
        )

    def quantile(self, new: Any, q: ArrayLike, *, unseen: UnseenPolicy = "auto") -> Any:
        """Return the quantiles ``q`` of the predictive distribution of each case of ``new``.

        High quantiles may exceed all training outcomes, unless many are tied at a cap. Low
        quantiles stop at the minimum: if the heavy tail is of losses, negate the outcome.

        Parameters
        ----------
        new, unseen
            As in ``predict``.
        q : float or sequence of float
            Quantile levels between 0 and 1.

        Returns
        -------
        DataFrame
            Under the index of ``new``, with a column for each level.
        """
        return self._apply_predictor(
            partial(L2PPredictor.predict_quantiles, quantile_levels=validate_quantile_levels(q)),
            new,
            unseen,
        )

    def get_prediction(self, new: Any = None, *, unseen: UnseenPolicy = "auto") -> L2PPrediction:
        """Return the placements of ``new``, from which prediction intervals can be computed.

        Parameters
        ----------
        new : DataFrame, dict or Series, optional
            The cases.
        unseen : {"auto", "score", "raise", "nan"}
            What to do with a factor level that the fit did not have.

        Returns
        -------
        L2PPrediction
            Its ``summary_frame(alpha=0.1)`` has the intervals.
        """
        rows = self.record.read_rows(new)
        return self._create_predictor(unseen).get_prediction(rows)

    def exceedance(self, new: Any, threshold: ArrayLike, *, unseen: UnseenPolicy = "auto") -> Any:
        """Return the probability that each case's outcome is at least ``threshold``.

        Parameters
        ----------
        new, unseen
            As in ``predict``.
        threshold : float or array-like
            One for all cases or, in memory, one for each, by position.

        Returns
        -------
        Series
            Under the index of ``new``.
        """
        threshold = validate_scalar_threshold(threshold) if is_dask(new) else threshold
        return self._apply_predictor(
            partial(L2PPredictor.predict_exceedance, threshold=threshold), new, unseen
        )

    def report(
        self,
        new: Any,
        threshold: float | None = None,
        *,
        alpha: float = 0.1,
        nearest: int = 2,
        unseen: UnseenPolicy = "auto",
    ) -> PlacementReport:
        """Explain where each new case falls among the known ones, and why.

        Parameters
        ----------
        new : DataFrame, dict or Series
            At most 1,000 cases. They are named by the fit's ``label`` column if ``new`` has it,
            and otherwise by their index.
        threshold : float, optional
            The threshold of the exceedance probability; by default the start of the top decile.
        alpha : float, default 0.1
            One minus the coverage of the prediction interval (the report's "likely range").
        nearest : int, default 2
            Known cases to show on each side.
        unseen : {"auto", "score", "raise", "nan"}
            What to do with a factor level that the fit did not have.

        Returns
        -------
        PlacementReport
            Prints as text, shows as HTML in a notebook, and has ``to_frame()`` and ``plot()``.
        """
        request = read_request(self.record, new, threshold, alpha, nearest, unseen)
        fit = self._ensure_cross_validated()
        return PlacementReport(fit, explain_cases(fit, self._explainer, request))

    def summary(self) -> Document:
        """Describe the outcome's tail, the held-out accuracy and the importance of each term.

        Returns
        -------
        Document
            Prints as text and shows as HTML; it has ``as_latex()`` and ``tables``.
        """
        return build_summary(self._ensure_cross_validated(), self.importance)

    def evaluate(
        self, data: Any, *, weights: Any = None, unseen: UnseenPolicy = "auto"
    ) -> pd.Series:
        """Score the distributions and the placements of new cases whose outcomes are known.

        Parameters
        ----------
        data : DataFrame
            The cases, with their outcomes.
        weights : str or array-like, optional
            By default the fit's column of weights, if ``data`` has it.
        unseen : {"auto", "score", "raise", "nan"}
            As in ``predict``. The rows to which it gives NaN are not scored.

        Returns
        -------
        Series
            ``pinball_loss`` over eight quantiles from 5% to 99%; ``top_log_loss``, of reaching the
            known top 1%; ``coverage_90``, and ``top_coverage_90`` in the tenth that is placed
            highest; ``total_ratio``, of the means to the outcomes; then ``metrics.tail_scores``.
        """
        return evaluation.evaluate_fit(self._ensure_cross_validated(), data, weights, unseen)

    @property
    def pair_accuracy(self) -> float:
        """The proportion of held-out pairs with unequal outcomes that are ordered correctly."""
        return self._ensure_cross_validated().model.require_calibration().pair_accuracy

    @cached_property
    def importance(self) -> pd.Series:
        """Each term's permutation importance: the mean absolute change of a case's percentile."""
        importance = pd.Series(
            self._explainer.compute_permutation_importance(),
            list(self.record.predictors.terms),
            float,
        )
        return importance.sort_values(ascending=False, kind="stable").rename("importance")

    def plot_calibration(
        self,
        data: Any = None,
        threshold: float | None = None,
        *,
        weights: Any = None,
        groups: Any = None,
        unseen: UnseenPolicy = "auto",
        ax: Axes | None = None,
    ) -> Axes:
        """Plot the calibration of the predicted quantiles, or of the exceedance of ``threshold``.

        Parameters
        ----------
        data, weights : optional
            As in ``evaluate``. By default, known cases that were held out.
        threshold : float, optional
            Plot the probability of reaching this outcome, instead of the quantiles.
        groups : str or array, optional
            The clusters of ``data``, which the intervals allow for. By default, the fit's column.
        unseen : {"auto", "score", "raise", "nan"}
            As in ``predict``. The rows to which it gives NaN are not scored.
        ax : matplotlib Axes, optional
            Where to draw.

        Returns
        -------
        Axes
            Points on the diagonal mean that the probabilities are calibrated.
        """
        fit = self._ensure_cross_validated()
        if data is not None:
            predictions = evaluation.predict_clustered_rows(fit, data, weights, groups, unseen)
        elif groups is None:
            predictions = self._get_held_out_predictions(data, weights)
        else:
            raise ValueError("groups= requires data=. Held-out cases use the groups of the fit.")
        if threshold is None:
            return calibration_plots.plot_quantile_calibration(predictions, data is None, ax)
        return calibration_plots.plot_exceedance_calibration(
            predictions, fit.outcome_name, validate_scalar_threshold(threshold), data is None, ax
        )

    def plot_lift(
        self,
        data: Any = None,
        threshold: float | None = None,
        *,
        weights: Any = None,
        ax: Axes | None = None,
    ) -> Axes:
        """Plot the cumulative gains: the proportion of the total in the highest-ranked cases.

        Parameters
        ----------
        data, weights, ax
            As in ``plot_calibration``.
        threshold : float, optional
            Count the cases that reach this outcome, in order of probability. By default the
            outcomes are summed, in order of their means.

        Returns
        -------
        Axes
            The nearer the curve is to that of a perfect ranking, the better.
        """
        threshold_value = None if threshold is None else validate_scalar_threshold(threshold)
        return calibration_plots.plot_lift(
            self._get_held_out_predictions(data, weights),
            self.record.outcome_name,
            threshold_value,
            ax,
        )

    def plot_qq(self, *, ax: Axes | None = None) -> Axes:
        """Plot the quantiles of held-out predictions against the outcome's.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            Where to draw.

        Returns
        -------
        Axes
            Points on the diagonal mean that the predictions keep the outcome's distribution.
        """
        return plots.plot_qq(self._ensure_cross_validated(), ax)

    def plot_ccdf(self, *, ax: Axes | None = None) -> Axes:
        """Plot the complementary CDF of the held-out outcomes and of their predictions.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            Where to draw.

        Returns
        -------
        Axes
            Curves that stay together to the right mean that the predictions keep the tail.
        """
        return plots.plot_ccdf(self._ensure_cross_validated(), ax)

    def plot_roc(self, *, ax: Axes | None = None) -> Axes:
        """Plot the held-out ``ordinalrare.metrics.threshold_roc``: a point for each threshold.

        The cases that count as positive change with the threshold, so the curve may double back.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            Where to draw.

        Returns
        -------
        Axes
            The legend gives the area under the curve.
        """
        return plots.plot_roc(self._ensure_cross_validated(), ax)

    def plot_votes(self, case: Any, *, ax: Axes | None = None) -> Axes:
        """Plot the votes that each bin of the outcome gets for one new case.

        Parameters
        ----------
        case : Series, dict or DataFrame of one row
            The case.
        ax : matplotlib Axes, optional
            Where to draw.

        Returns
        -------
        Axes
            A high, sharp peak means that the voters agree.
        """
        matrix = self.record.predictors.build_matrix(self.record.read_rows(case))
        if len(matrix.valid_mask) != 1 or not matrix.valid_mask[0]:
            raise DataError(
                "plot_votes takes one complete case, such as new.iloc[0]; got "
                f"{len(matrix.valid_mask):,} row(s), of which {matrix.valid_mask.sum():,} complete."
            )
        fit = (
            self._ensure_cross_validated()
            if self.record.model.needs_cross_validation("placement")
            else self.record
        )
        return plots.plot_votes(fit, matrix.x, ax)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, with its known cases, to a file that ``ordinalrare.load`` opens.

        Parameters
        ----------
        path : str or path
            The file. A classifier other than the default is stored in it as a pickle.
        """
        archive.write_archive(path, "l2p", dump_fit(self.record))

    def _apply_predictor(
        self,
        method: Callable[[L2PPredictor, Rows], Any],
        new: Any,
        unseen: UnseenPolicy,
        needs_cross_validation: bool = True,
    ) -> Any:
        """Return the result of ``method`` on ``new``: lazily for a Dask DataFrame.

        ``unseen`` is the policy for unseen levels. With ``needs_cross_validation``, any deferred
        cross-validation runs first.
        """
        if not is_dask(new):
            rows = self.record.read_rows(new)  # bad data fails before any folds are fitted
            return method(self._create_predictor(unseen, needs_cross_validation), rows)
        predictor = self._create_predictor(unseen, needs_cross_validation)
        design = self.record.design
        return map_lazily(
            new, lambda partition: method(predictor, design.read_rows(partition)), design.variables
        )

    def _create_predictor(
        self, unseen: UnseenPolicy, needs_cross_validation: bool = True
    ) -> L2PPredictor:
        """Return a predictor with the policy ``unseen``, cross-validating first if necessary.

        Cross-validation is necessary if ``needs_cross_validation`` and it has not run yet.
        """
        fit = self._ensure_cross_validated() if needs_cross_validation else self.record
        return L2PPredictor(fit.predictors, fit.model, fit.outcome_name, unseen)

    def _get_held_out_predictions(self, data: Any, weights: Any) -> HeldOutPredictions:
        """Return the predictions for ``data`` or, if it is None, for the held-out cases.

        ``weights`` has the row weights.
        """
        if data is not None:
            return evaluation.predict_labeled_rows(self._ensure_cross_validated(), data, weights)[0]
        if weights is not None:
            raise ValueError("weights= requires data=. Held-out cases use the weights of the fit.")
        return self._ensure_cross_validated().model.require_distribution().held_out

    def _ensure_cross_validated(self) -> L2PFit:
        """Return ``record``, after running any deferred cross-validation."""
        self.record = ensure_cross_validated(self.record)
        return self.record

    @cached_property
    def _explainer(self) -> Explainer:
        fit = self._ensure_cross_validated()
        return Explainer.from_model(
            fit.model, fit.build_training_data(), list(fit.predictors.terms.values())
        )
