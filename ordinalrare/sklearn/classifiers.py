"""The ordinal models as scikit-learn classifiers."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from ordinalrare import limits
from ordinalrare.arrays import FloatArray
from ordinalrare.design import OutcomeLevels
from ordinalrare.design.data.backends import convert_column
from ordinalrare.exceptions import DataError, SeparationWarning, format_values, warn_at_caller
from ordinalrare.ordinal.data.sample_fractions import read_sample_fractions
from ordinalrare.ordinal.fitting import separation_diagnostics
from ordinalrare.ordinal.fitting.fit import fit_model
from ordinalrare.ordinal.fitting.problem.builder import build_problem
from ordinalrare.ordinal.fitting.problem.data import ArrayData
from ordinalrare.ordinal.fitting.problem.options import FitOptions, resolve_penalty_name
from ordinalrare.ordinal.fitting.problem.problem import Problem
from ordinalrare.ordinal.fitting.result import FitResult
from ordinalrare.ordinal.prediction.probabilities import predict_by_chunk, warn_about_flags
from ordinalrare.rounding import merge_rounding_noise
from ordinalrare.runtime import limit_blas_threads
from ordinalrare.sampling.folds import reindex_cv_pairs
from ordinalrare.sklearn.columns import FeatureColumns, SmoothFeatureColumns
from ordinalrare.sklearn.factors import find_factor_variables, split_factors
from ordinalrare.sklearn.inputs import densify_matrix, validate_sample_weight
from ordinalrare.sklearn.levels import (
    find_level_indices,
    find_rare_index,
    is_encoded,
    validate_decoding,
)
from ordinalrare.sklearn.screening import CodeScreen, check_class_labels, check_numeric_columns

_VALIDATION_OPTIONS: dict[str, Any] = {"dtype": np.float64, "accept_sparse": "csr"}


class _BaseOrdinalClassifier(ClassifierMixin, BaseEstimator):
    """Base class that implements ``fit`` and prediction for the ordinal classifiers."""

    levels: Sequence[Any] | None
    sample_fraction: Mapping[Any, float] | None
    n_jobs: int | None
    check_codes: bool

    def _make_options(self, terms: list[str]) -> FitOptions:
        """Return the fit options for the features named ``terms``."""
        raise NotImplementedError

    def _resolve_column_names(
        self, columns: Any, terms: list[str], argument: str
    ) -> tuple[str, ...]:
        """Return the names in ``terms`` of ``columns``, the names or indices in ``argument``."""
        columns = [columns] if isinstance(columns, str | int) else list(columns)
        names_by_key = dict(enumerate(terms)) | {term: term for term in terms}
        if unknown_columns := [
            column
            for column in columns
            if column not in names_by_key or isinstance(column, bool | np.bool_)
        ]:
            raise ValueError(
                f"{argument} has {format_values(unknown_columns)}: no such column name or position."
            )
        return tuple(names_by_key[column] for column in columns)

    def _get_levels(self, classes: NDArray[Any], y_dtype: Any) -> list[Any]:
        """Return the labels from lowest to highest, including any that ``classes`` lacks.

        ``y_dtype`` is the dtype of the training labels.
        """
        if self.levels is not None:
            return list(self.levels)
        if getattr(y_dtype, "ordered", False):
            return y_dtype.categories.tolist()
        if classes.dtype.kind not in "biuf":
            warn_at_caller(
                "The labels are text, so they are taken in the order "
                f"{format_values(classes.tolist())}. Give levels= or an ordered categorical if "
                "that is not from lowest to highest."
            )
        return classes.tolist()

    @limit_blas_threads()
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model to ``X`` and ``y``, and return the estimator.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Numbers, with no missing values. A sparse matrix is made dense. With
            ``smooth=True``, a DataFrame may also have text and categorical columns.
        y : array-like of shape (n_samples,)
            Numbers, an ordered categorical, or labels that ``levels`` puts in order.
        sample_weight : array-like of shape (n_samples,), optional
            Frequency weights: the fit equals that of the repeated rows.

        Returns
        -------
        self
        """
        y = convert_column(y)
        if isinstance(y_dtype := getattr(y, "dtype", None), pd.CategoricalDtype):
            y = merge_rounding_noise(pd.Categorical(y))
            y_dtype = y.dtype
        smooth = getattr(self, "smooth", False)
        self._factor_variables = find_factor_variables(X) if smooth else {}
        X, labels = split_factors(X, self._factor_variables)
        check_numeric_columns(X)
        X, y = validate_data(self, X, y, ensure_min_samples=2, **_VALIDATION_OPTIONS)
        if y.dtype.kind not in "biu" and not isinstance(y_dtype, pd.CategoricalDtype):
            y = merge_rounding_noise(y)
            check_classification_targets(y)
        default_names = [f"x{index}" for index in range(X.shape[1])]
        names = list(map(str, getattr(self, "feature_names_in_", default_names)))
        limits.check_matrix_size(0, len(names), "X")
        options, weights = self._make_options(names), validate_sample_weight(sample_weight, len(y))
        X = densify_matrix(X)
        # Bagging draws a resample by weights, and expects the classes of weight 0 in classes_.
        codes, distinct_labels = pd.factorize(y, sort=True)
        self.classes_ = np.asarray(distinct_labels)
        levels = self._get_levels(self.classes_, y_dtype)
        has_encoded_labels = is_encoded(self.classes_, levels)
        if weights is not None and not weights.all():
            row_indices = np.flatnonzero(weights)
            options = replace(options, cv=reindex_cv_pairs(options.cv, row_indices, len(y)))
            X = X[row_indices]
            labels = {index: values[row_indices] for index, values in labels.items()}
            y = y[row_indices]
            weights = weights[row_indices]
            codes = codes[row_indices]
        codes, class_indices = pd.factorize(codes, sort=True)
        classes = self.classes_[np.asarray(class_indices)]
        level_indices = find_level_indices(classes, levels, has_encoded_labels)
        if len(levels) < 2 or len(classes) > limits.MAX_OUTCOME_LEVELS:
            raise DataError(
                f"y has {len(classes)} class(es); an ordinal model needs from 2 to "
                f"{limits.MAX_OUTCOME_LEVELS}."
            )
        self._code_screen = CodeScreen.from_training_data(self, X, weights)
        order = np.argsort(level_indices)
        self.levels_, self._class_indices = classes[order], class_indices[order]
        if self.check_codes and self.levels is None:
            check_class_labels(self.levels_.tolist())
        rare = getattr(self, "rare", None)
        rare_index = None if rare is None else find_rare_index(rare, levels, level_indices[order])
        outcome_levels = OutcomeLevels("y", levels, level_indices[order].tolist())
        fractions = read_sample_fractions(self.sample_fraction, outcome_levels)
        options = replace(options, sample_fractions=fractions)
        if len(classes) == 1:
            return self._fit_constant(len(names))
        if has_encoded_labels and self.classes_[-1] < len(levels) - 1:
            validate_decoding(X, y, weights, levels)

        self._feature_columns = columns = (
            SmoothFeatureColumns.from_training_data(
                names, X, labels, self._factor_variables, weights
            )
            if smooth
            else FeatureColumns(names)
        )
        outcome_codes = np.argsort(order).astype(np.int8)[codes]
        data = ArrayData(
            columns.make_row_selector(X, labels),
            columns.terms,
            outcome_codes,
            len(order),
            weights,
            None,
            columns.smooth_spec,
        )
        result, penalized_problem = fit_model(build_problem(data, options, rare_index))
        problem = penalized_problem.problem
        self.separated_ = separation_diagnostics.get_separated_terms(problem, result)
        result = self._check_convergence(problem, result)

        self._fitted_model = fitted_model = result.fitted_model
        self._code_screen = self._code_screen.exempt_features(
            columns.find_coded_features(fitted_model.coded_effects)
        )
        self.coef_ = np.zeros(
            (len(order) - 1, columns.column_count + len(fitted_model.parameters.interactions or ()))
        )
        self.coef_[:, fitted_model.parameters.columns] = fitted_model.coef.T
        self.thresholds_ = fitted_model.thresholds
        self.lam_ = result.lam
        self.converged_ = result.convergence.converged
        self.n_iter_ = result.convergence.iteration_count
        return self

    def _fit_constant(self, feature_count: int) -> Self:
        """Fit probability 1 for the only class of a resample, and return the estimator.

        ``feature_count`` is the number of columns of ``X``.
        """
        self.coef_, self.thresholds_ = np.empty((0, feature_count)), np.empty(0)
        self.separated_, self.lam_, self.converged_, self.n_iter_ = [], 0.0, True, 0
        return self

    def _check_convergence(self, problem: Problem, result: FitResult) -> FitResult:
        """Warn of separation or non-convergence in ``result``, and return the result to use.

        An estimator must not fail, so without finite estimates it keeps the last iterate.

        ``problem`` has the training rows and the parameter layout.
        """
        if separation_diagnostics.has_no_finite_estimates(problem, result):
            warn_at_caller(
                separation_diagnostics.format_complete_separation_message(problem, result),
                ConvergenceWarning,
            )
            convergence = replace(result.convergence, converged=False)
            return replace(
                result,
                fitted_model=replace(result.fitted_model, recession_cone=None),
                convergence=convergence,
            )
        if not result.convergence.converged:
            warn_at_caller(
                f"The fit did not converge in {result.convergence.iteration_count} iterations.",
                ConvergenceWarning,
            )
        elif result.fitted_model.recession_cone is not None:
            warn_at_caller(
                separation_diagnostics.format_separation_warning(problem, self.separated_),
                SeparationWarning,
            )
        return result

    def predict_proba(self, X: Any) -> FloatArray:
        """Return the probability of each class for the rows of ``X``.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The columns of the fit, with no missing values.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            In the order of ``classes_``, which scikit-learn sorts.
        """
        check_is_fitted(self)
        X, labels = split_factors(X, self._factor_variables)
        if self._factor_variables:  # a misplaced factor would otherwise be reported as text
            validate_data(self, X, reset=False, skip_check_array=True)
        check_numeric_columns(X)
        X = densify_matrix(validate_data(self, X, reset=False, **_VALIDATION_OPTIONS))
        self._code_screen.check_new_rows(X)
        probabilities = np.zeros((len(X), len(self.classes_)))
        if len(self.levels_) == 1:
            probabilities[:, self._class_indices] = 1.0
            return probabilities
        level_probabilities, flags = predict_by_chunk(
            self._fitted_model,
            build_matrix=self._feature_columns.make_row_selector(X, labels),
            shape=(len(X), self._feature_columns.column_count),
            compute=lambda chunk: chunk.prob,
            output_count=len(self.levels_),
            n_jobs=self.n_jobs,
        )
        warn_about_flags(flags, "As scikit-learn needs numbers, they get one of many possible.")
        probabilities[:, self._class_indices] = level_probabilities.T
        return probabilities

    def predict(self, X: Any) -> NDArray[Any]:
        """Return the most probable class for each row of ``X``.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The columns of the fit, with no missing values.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        class_indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[class_indices]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.classifier_tags.poor_score = True  # on classes that have no order
        return tags


class OrdinalClassifier(_BaseOrdinalClassifier):
    """Unpenalized ordinal regression: ``polr`` on arrays.

    Parameters
    ----------
    nominal : sequence of int or str
        Columns that get a slope for each threshold.
    firth, link, family, levels, n_jobs
        As in ``polr``.
    sample_fraction : dict, optional
        As in ``presto``: ``predict_proba`` then gives the population's probabilities. Pass
        ``levels`` too within ``cross_val_predict`` or an ensemble, which replace labels by codes.
    check_codes : bool, default True
        Reject a missing-value code such as 999 or -9 in a feature, at the fit and in new rows; and
        a label such as "Unknown" in ``y``, unless ``levels`` lists it.

    Attributes
    ----------
    classes_, levels_ : ndarray
        The labels of ``y`` as scikit-learn sorts them; and those of positive weight, from lowest to
        highest. The others have probability 0.
    coef_ : ndarray of shape (n_levels - 1, n_features)
        The slopes; 0 for an aliased column, and infinite for one that separates the classes.
    thresholds_ : ndarray of shape (n_levels - 1,)
        The thresholds between adjacent ``levels_``.
    separated_ : list of str
        The columns that separate the classes.
    converged_ : bool
        Whether the fit converged; False, with a ``ConvergenceWarning``, under complete separation.
    """

    def __init__(
        self,
        *,
        nominal: Sequence[int | str] = (),
        firth: bool = False,
        link: str = "logit",
        family: str = "cumulative",
        levels: Sequence[Any] | None = None,
        sample_fraction: Mapping[Any, float] | None = None,
        n_jobs: int | None = None,
        check_codes: bool = True,
    ) -> None:
        self.check_codes, self.sample_fraction = check_codes, sample_fraction
        self.nominal, self.link, self.family = nominal, link, family
        self.firth, self.levels, self.n_jobs = firth, levels, n_jobs

    def _make_options(self, terms: list[str]) -> FitOptions:
        nominal = self._resolve_column_names(self.nominal, terms, "nominal")
        return FitOptions(
            link=self.link,
            family=self.family,
            nominal=nominal,
            n_jobs=self.n_jobs,
            firth=self.firth,
        )


class PrestoClassifier(_BaseOrdinalClassifier):
    """Ordinal regression fused toward proportional odds: ``presto`` on arrays.

    Parameters
    ----------
    parallel : sequence of int or str
        Columns constrained to one slope for all thresholds.
    smooth : bool
        Fit ``s(.)``: a smooth term in each column, and interactions that the data supports. Use it
        with ``lam="evidence"``. ``coef_`` then has a column per basis function, not per feature.
        A DataFrame's text and categorical columns are factors, as in ``s(g)``, with any number of
        levels. An unseen level is scored as new. The effects of more than 20 levels are not in
        ``coef_``.
    lam, penalty, slope_penalty, standardize, cv, scoring
        As in ``presto``. Each column is its own term.
    link, family, levels, n_jobs
        As in ``presto``.
    rare : label, optional
        As in ``presto``. If it is among ``levels`` but has no rows, the nearest level is used.
    random_state : int, RandomState or None, default 0
        Seed of the folds.
    sample_fraction, check_codes
        As in ``OrdinalClassifier``.

    Attributes
    ----------
    lam_ : float
        The selected penalty strength.
    separated_ : list of str
        The columns that separate the classes, and were regularized by a weak prior.
    classes_, levels_, coef_, thresholds_, converged_
        As in ``OrdinalClassifier``.
    """

    def __init__(
        self,
        *,
        lam: float | Sequence[float] | str = "cv",
        penalty: str | None = None,
        smooth: bool = False,
        slope_penalty: float = 0.0,
        parallel: Sequence[int | str] = (),
        standardize: bool = True,
        cv: Any = 5,
        scoring: str = "log_loss",
        link: str = "logit",
        family: str = "cumulative",
        levels: Sequence[Any] | None = None,
        sample_fraction: Mapping[Any, float] | None = None,
        rare: Any = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
        check_codes: bool = True,
    ) -> None:
        self.check_codes, self.sample_fraction = check_codes, sample_fraction
        self.lam, self.penalty, self.slope_penalty = lam, penalty, slope_penalty
        self.parallel, self.standardize, self.cv, self.scoring = parallel, standardize, cv, scoring
        self.link, self.family, self.levels, self.rare = link, family, levels, rare
        self.smooth, self.random_state, self.n_jobs = smooth, random_state, n_jobs

    def _make_options(self, terms: list[str]) -> FitOptions:
        parameters = {
            name: value
            for name, value in self.get_params(deep=False).items()
            if name
            not in ("parallel", "levels", "rare", "smooth", "check_codes", "sample_fraction")
        }
        parameters["penalty"] = resolve_penalty_name(self.penalty, self.lam)
        if not isinstance(self.smooth, bool | np.bool_):
            raise ValueError(f"smooth must be True or False; got {self.smooth!r}.")
        return FitOptions(
            **parameters, parallel=self._resolve_column_names(self.parallel, terms, "parallel")
        )
