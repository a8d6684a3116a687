"""The methods of ``OrdinalResults`` that measure predictive performance."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ordinalrare.arrays import FloatArray
from ordinalrare.design import UnseenPolicy
from ordinalrare.ordinal.data.sample_fractions import read_sample_fractions
from ordinalrare.ordinal.outcomes.options import RandomEffectsMode
from ordinalrare.ordinal.report import plots
from ordinalrare.ordinal.results.attributes import AttributesMixin
from ordinalrare.ordinal.validation import calibration, scores
from ordinalrare.runtime import limit_blas_threads

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class EvaluationMixin(AttributesMixin):
    """Scores, validation, calibration and decision curves.

    Where these take a level, a continuous outcome takes a cutoff: by default, the value that 10% of
    the observations reach.
    """

    @limit_blas_threads()
    def evaluate(
        self,
        data: Any,
        *,
        weights: Any = None,
        sample_fraction: Mapping[Any, float] | None = None,
        effects: RandomEffectsMode = "conditional",
        unseen: UnseenPolicy = "auto",
    ) -> pd.Series:
        """Score the predictions for new data.

        Parameters
        ----------
        data : DataFrame
            Rows with the outcome. Those that lack it, or a predictor, are counted in a warning.
            A fit's ``subset`` does not apply to them.
        weights : str or array, optional
            By default the fit's column of weights, if the data has it.
        sample_fraction : dict, optional
            As in ``presto``, if ``data`` was sampled by outcome. The scores are then those of its
            population. By default ``data`` is taken as unsampled, whatever the fit's rows were.
        effects : {"conditional", "marginal", "zero"}
            As in ``predict``.
        unseen : {"auto", "score", "raise", "nan"}
            As in ``predict``. The rows to which it gives NaN are not scored.

        Returns
        -------
        Series
            ``log_loss`` and ``brier`` over all levels; the ``c_index`` of the predicted mean; and
            the ``calibration_slope``, that of the same model refitted on the linear predictor,
            which is below 1 if predictions are too extreme. Then the same for the rare level
            against the rest (its slope is a logistic regression's), as
            ``rare_log_loss`` and so on, and ``rare_observed_to_expected``. A score that the rows
            cannot give, as with no rare case, is NaN. A continuous outcome has instead the mean
            ``pinball_loss`` of its quantiles from 5% to 95%, the median's ``mean_absolute_error``,
            the mean's ``root_mean_squared_error``, Spearman's ``rank_correlation``, and the
            proportion of outcomes between the 5% and 95% quantiles, ``coverage_90``; then the
            ``calibration_slope``.
        """
        fractions = read_sample_fractions(sample_fraction, self.context.frame.levels)
        return self.outcome_strategy.evaluate_new_data(data, weights, effects, unseen, fractions)

    @limit_blas_threads()
    def validate(
        self, n_resamples: int = 200, *, random_state: int = 0, progress: bool | None = None
    ) -> pd.DataFrame:
        """Estimate the scores that new data would give, by Efron's bootstrap of the optimism.

        The whole fit is repeated on each resample, with the choice of ``lam`` and of any
        smoothing parameters.
        Clusters are resampled if there are any, and random groups are then scored as new ones.

        Parameters
        ----------
        n_resamples, random_state, progress
            As in ``bootstrap``.

        Returns
        -------
        DataFrame
            For each score of ``evaluate``: the ``apparent`` one, on the training rows; its
            ``optimism``; and the ``corrected`` one, which is the first minus the second.
        """
        return scores.estimate_optimism(
            self.context, self.outcome_strategy.make_scorer, n_resamples, random_state, progress
        )

    def _predict_event(
        self,
        data: Any,
        weights: Any,
        sample_fraction: Any,
        level: Any,
        unseen: UnseenPolicy,
        method_name: str,
    ) -> tuple[scores.PredictedOutcomes, int, FloatArray | None]:
        """Return the predicted outcomes of ``data``, and the index of the event ``level``.

        Last come the rows' inverse fractions, if they were sampled by outcome. The outcomes'
        weights include them. ``weights``, ``sample_fraction`` and ``unseen`` are those passed to
        the method ``method_name``.
        """
        level = self.outcome_strategy.resolve_event(level)[0]
        if data is None:
            for name, value in {"weights": weights, "sample_fraction": sample_fraction}.items():
                if value is not None:
                    raise ValueError(
                        f"{name}= requires data=. The training rows use the {name} of the fit."
                    )
            self.context.frame.require_rows(f"{method_name} without new data")
            fractions = self.record.options.sample_fractions
        else:
            fractions = read_sample_fractions(sample_fraction, self.context.frame.levels)
        outcomes, level_index = self.outcome_strategy.predict_event(data, weights, level, unseen)
        if fractions is None:
            return outcomes, level_index, None
        inverse_fractions = 1 / np.array(fractions)[outcomes.level]
        outcomes = outcomes._replace(weights=outcomes.weights * inverse_fractions)
        return outcomes, level_index, inverse_fractions

    @limit_blas_threads()
    def decision_curve(
        self,
        data: Any = None,
        level: Any = None,
        *,
        thresholds: Any = None,
        weights: Any = None,
        sample_fraction: Mapping[Any, float] | None = None,
        unseen: UnseenPolicy = "auto",
    ) -> pd.DataFrame:
        """Return the net benefit of treating the rows whose probability reaches each threshold.

        The net benefit is the proportion of true positives, minus the proportion of false positives
        times the odds of the threshold.

        Parameters
        ----------
        data : DataFrame, optional
            New rows with the outcome. By default the training rows are held out in five folds,
            and ``lam`` is tuned again in each.
        level : label, optional
            By default the rare level.
        thresholds : sequence of float, optional
            By default 100, up to the 99th percentile of the predicted probabilities.
        weights, sample_fraction, unseen
            As in ``evaluate``.

        Returns
        -------
        DataFrame
            By threshold, the net benefit of the ``model``, of treating ``all`` and of ``none``.
        """
        outcomes, level_index, inverse_fractions = self._predict_event(
            data, weights, sample_fraction, level, unseen, "decision_curve()"
        )
        return calibration.compute_decision_curve(
            outcomes, level_index, thresholds, inverse_fractions is not None
        )

    def plot_decision_curve(
        self,
        data: Any = None,
        level: Any = None,
        *,
        thresholds: Any = None,
        weights: Any = None,
        sample_fraction: Mapping[Any, float] | None = None,
        unseen: UnseenPolicy = "auto",
        ax: Axes | None = None,
    ) -> Axes:
        """Draw the decision curve.

        Parameters
        ----------
        data, level, thresholds, weights, sample_fraction, unseen
            As in ``decision_curve``.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on; by default new ones.

        Returns
        -------
        matplotlib.axes.Axes
        """
        table = self.decision_curve(
            data,
            level,
            thresholds=thresholds,
            weights=weights,
            sample_fraction=sample_fraction,
            unseen=unseen,
        )
        return plots.plot_decision_curve(table, self.outcome_strategy.resolve_event(level)[1], ax)

    @limit_blas_threads()
    def plot_calibration(
        self,
        level: Any = None,
        *,
        data: Any = None,
        weights: Any = None,
        sample_fraction: Mapping[Any, float] | None = None,
        groups: Any = None,
        strata: Any = None,
        unseen: UnseenPolicy = "auto",
        bins: int = 10,
        ax: Axes | None = None,
    ) -> Axes:
        """Plot the observed proportion of ``level`` against its predicted probability.

        The intervals allow for sampling weights and fractions, clusters, strata and random terms.

        Parameters
        ----------
        level : label, optional
            By default the rare level.
        data, weights, sample_fraction, unseen
            As in ``decision_curve``.
        groups, strata : str or array, optional
            The clusters and strata of ``data``. By default, the columns that the fit had.
        bins : int
            The maximum bin count. Bins have about equal expected event counts, of at least five.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on; by default new ones.

        Returns
        -------
        matplotlib.axes.Axes
        """
        if isinstance(level, pd.DataFrame):
            raise TypeError(
                "level= is a DataFrame. Pass new rows by name, as in plot_calibration(data=test)."
            )
        if data is None and not (groups is None and strata is None):
            raise ValueError(
                "groups= and strata= require data=. The training rows use those of the fit."
            )
        outcomes, level_index, inverse_fractions = self._predict_event(
            data, weights, sample_fraction, level, unseen, "plot_calibration()"
        )
        context, row_indices = self.context, outcomes.row_indices
        if data is None:
            design = calibration.get_training_design(context, row_indices)
        else:
            design = calibration.read_new_design(context, data, row_indices, groups, strata)
        design = design._replace(inverse_fractions=inverse_fractions)
        event_name, is_held_out = self.outcome_strategy.resolve_event(level)[1], data is None
        bin_table = calibration.compute_calibration(
            outcomes, level_index, design, event_name, bins, is_held_out
        )
        return plots.plot_calibration(bin_table, ax)
