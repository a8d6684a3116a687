"""Learning to Place as a scikit-learn regressor."""

from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags, check_consistent_length
from sklearn.utils.validation import check_is_fitted, validate_data

from ordinalrare.arguments import validate_quantile_levels, validate_row_thresholds
from ordinalrare.arrays import FloatArray
from ordinalrare.design.data.roles import read_times
from ordinalrare.exceptions import DataError, check_choice
from ordinalrare.placement.data.options import L2POptions
from ordinalrare.placement.data.training_data import TrainingData
from ordinalrare.placement.training.fit import fit_placement_model
from ordinalrare.placement.training.model import PREDICTION_KINDS, PredictionKind
from ordinalrare.rounding import merge_rounding_noise
from ordinalrare.sklearn.inputs import densify_matrix, validate_sample_weight
from ordinalrare.sklearn.screening import CodeScreen, check_numeric_columns

_VALIDATION_OPTIONS: dict[str, Any] = {
    "dtype": np.float64,
    "ensure_all_finite": "allow-nan",
    "accept_sparse": "csr",
}


class L2PRegressor(RegressorMixin, BaseEstimator):
    """Predict a heavy-tailed outcome by ranking each case among the training cases.

    The default score, R², suits ``placement="mean"`` only. Tune other placements with a scorer such
    as ``make_scorer(ordinalrare.metrics.decile_auc)``.

    Parameters
    ----------
    classifier : {"boosting", "forest"} or scikit-learn classifier
        The pair classifier. See ``ordinalrare.l2p`` for this and the next four parameters.
    pairs : "auto", "all" or int
        The number of training pairs per case.
    neighbors : int, default 0
        How many of those pairs use the nearest neighbors in outcome order.
    voters : "auto", "all" or int
        The number of training cases that a new case is compared with.
    placement : {"rank", "median", "mean", "vote"}
        How the comparisons become an outcome.
    exposure_column : int or str, optional
        The index or name of the column of ``X`` that holds the exposure, in place of ``exposure=``
        in each call. ``scoring=`` and ``cross_val_predict`` need this, as they pass only ``X`` to
        ``predict``.
    random_state : int, RandomState or None, default 0
        Seed for pairs, folds and any classifier that has none of its own.
    n_jobs : int, optional
        Threads; by default every core. The results do not depend on it.
    progress : bool, default True
        Show a progress bar when the work lasts more than a few seconds.
    check_codes : bool, default True
        Reject a missing-value code such as 999 or -9 in a feature, at the fit and in new rows.

    Attributes
    ----------
    placer_ : PlacementModel
        The fitted model.
    exposed_ : bool
        Whether the model was fitted with an exposure.
    n_features_in_ : int
        The number of columns at the fit.
    feature_names_in_ : ndarray
        The column names at the fit, if ``X`` had any.
    """

    n_features_in_: int  # set by validate_data

    # An exposure cannot be ignored, so metadata routing passes it without a set_*_request call.
    __metadata_request__fit = {"exposure": True}
    __metadata_request__predict = {"exposure": True}
    __metadata_request__score = {"exposure": True}

    def __init__(
        self,
        *,
        classifier: Any = "boosting",
        pairs: int | str = "auto",
        neighbors: int = 0,
        voters: int | str = "auto",
        placement: str = "rank",
        exposure_column: int | str | None = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
        progress: bool = True,
        check_codes: bool = True,
    ) -> None:
        self.classifier = classifier
        self.pairs = pairs
        self.neighbors = neighbors
        self.voters = voters
        self.placement = placement
        self.exposure_column = exposure_column
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.progress = progress
        self.check_codes = check_codes

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        return tags

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        *,
        exposure: ArrayLike | None = None,
        time: ArrayLike | None = None,
    ) -> Self:
        """Fit the model to ``X`` and ``y``, and return the estimator.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, p)
            Features, with NaN for a missing one. A sparse matrix is made dense.
        y : array-like of shape (n,)
            Outcomes.
        groups, sample_weight, exposure, time : array-like of shape (n,), optional
            As ``groups``, ``weights``, ``exposure`` and ``time`` of ``ordinalrare.l2p``. With an
            exposure, each prediction needs one too.

        Returns
        -------
        L2PRegressor
            This estimator.
        """
        check_numeric_columns(X)
        x, outcome = validate_data(self, X, y, y_numeric=True, **_VALIDATION_OPTIONS)
        check_consistent_length(x, groups, time)
        parameters = self.get_params(deep=False)
        del parameters["exposure_column"], parameters["check_codes"]
        x = densify_matrix(x)
        self._code_screen = CodeScreen.from_training_data(self, x, None)
        weights = validate_sample_weight(sample_weight, len(outcome))
        self.exposed_ = exposure is not None or self.exposure_column is not None
        training_data = TrainingData(
            x=self._append_log_exposure(x, exposure),
            y=merge_rounding_noise(outcome.astype(float)),
            weights=weights,
            groups=None if groups is None else np.unique(np.ravel(groups), return_inverse=True)[1],
            times=None if time is None else _validate_times(time),
            has_exposure=self.exposed_,
        )
        if weights is not None:
            training_data = training_data.take(weights > 0)
        self.placer_ = fit_placement_model(
            training_data, L2POptions(**parameters), defer_cross_validation=False
        )
        return self

    def predict(
        self,
        X: ArrayLike,
        which: PredictionKind = "placement",
        *,
        exposure: ArrayLike | None = None,
    ) -> FloatArray:
        """Return the prediction of type ``which`` for each row of ``X``.

        Parameters
        ----------
        X, exposure
            As in ``fit``.
        which : {"placement", "median", "mean", "percentile"}
            As in ``L2PResults.predict``.

        Returns
        -------
        ndarray of shape (n,)
        """
        check_choice("which", which, PREDICTION_KINDS)
        x = self._validate_features(X, exposure)
        return self.placer_.predict(x, which)

    def score(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        exposure: ArrayLike | None = None,
    ) -> float:
        """Return the R² of the placements of ``X`` against ``y``.

        Parameters
        ----------
        X, y, sample_weight, exposure
            As in ``fit``.

        Returns
        -------
        float
        """
        return r2_score(y, self.predict(X, exposure=exposure), sample_weight=sample_weight)

    def quantile(
        self, X: ArrayLike, q: ArrayLike, *, exposure: ArrayLike | None = None
    ) -> FloatArray:
        """Return the quantiles ``q`` of the predictive distribution for each row of ``X``.

        Parameters
        ----------
        X, exposure
            As in ``fit``.
        q : float or sequence of float
            Quantile levels between 0 and 1.

        Returns
        -------
        ndarray of shape (n, n_quantiles)
        """
        x = self._validate_features(X, exposure)
        return np.column_stack(
            list(
                map(
                    self.placer_.predict_distribution(x).compute_quantile,
                    validate_quantile_levels(q),
                )
            )
        )

    def exceedance(
        self, X: ArrayLike, threshold: ArrayLike, *, exposure: ArrayLike | None = None
    ) -> FloatArray:
        """Return, for each row of ``X``, the probability of an outcome of at least ``threshold``.

        Parameters
        ----------
        X, exposure
            As in ``fit``.
        threshold : float or array-like of shape (n,)
            One for all cases, or one for each.

        Returns
        -------
        ndarray of shape (n,)
        """
        x = self._validate_features(X, exposure)
        row_mask = np.ones(len(x), dtype=bool)
        thresholds = validate_row_thresholds(np.asarray(threshold), row_mask, pd.RangeIndex(len(x)))
        return self.placer_.predict_distribution(x).compute_exceedance(thresholds)

    def _validate_features(self, X: ArrayLike, exposure: ArrayLike | None) -> FloatArray:
        """Return the validated, dense features ``X``, with the log of any ``exposure`` last."""
        check_is_fitted(self)
        check_numeric_columns(X)
        x = densify_matrix(validate_data(self, X, reset=False, **_VALIDATION_OPTIONS))
        self._code_screen.check_new_rows(x)
        return self._append_log_exposure(x, exposure)

    def _append_log_exposure(self, x: FloatArray, exposure: ArrayLike | None) -> FloatArray:
        """Return ``x`` with the log of any ``exposure`` as its last column."""
        if self.exposure_column is not None:
            if exposure is not None:
                raise ValueError("exposure= does not combine with exposure_column=. Give one.")
            index = self._find_exposure_column()
            x, exposure = np.delete(x, index, axis=1), x[:, index]
        if self.exposed_ != (exposure is not None):
            raise ValueError(
                "Give exposure= both to fit and to each prediction, or to neither. In "
                "cross-validation, put the exposure in X and set exposure_column=."
            )
        if exposure is None:
            return x
        values = np.asarray(exposure, dtype=float)
        if values.shape != (len(x),) or not (np.isfinite(values) & (values > 0)).all():
            raise DataError(
                f"exposure must be a finite number above 0 for each row of X ({len(x):,} rows); "
                f"got shape {values.shape} with minimum {values.min(initial=np.inf):g}."
            )
        return np.column_stack([x, np.log(values)])

    def _find_exposure_column(self) -> int:
        """Return the index in ``X`` of ``exposure_column``; raise ValueError if there is none."""
        column, feature_count = self.exposure_column, self.n_features_in_
        names = list(getattr(self, "feature_names_in_", ()))
        if isinstance(column, str) and column in names:
            return names.index(column)
        if (
            isinstance(column, Integral)
            and type(column) is not bool
            and -feature_count <= int(column) < feature_count
        ):
            return int(column)
        raise ValueError(
            f"exposure_column={column!r} is neither the name nor the index of one of the "
            f"{feature_count} column(s) of X."
        )


def _validate_times(time: ArrayLike) -> NDArray[Any]:
    """Return ``time`` as numbers or dates; raise a DataError if any is missing."""
    times = read_times(pd.Series(time))
    if pd.isna(times).any():
        raise DataError(f"time is missing in {pd.isna(times).sum():,} row(s). Impute or drop them.")
    return times
