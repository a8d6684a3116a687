"""A refit on the training rows of a fold, and its predictions for the held-out rows."""

from dataclasses import replace

import numpy as np

from ordinalrare.arrays import FloatArray, IntArray
from ordinalrare.exceptions import ConvergenceWarning, SeparationWarning, warn_at_caller
from ordinalrare.ordinal.fitting.fit import fit_model
from ordinalrare.ordinal.fitting.problem.builder import build_problem
from ordinalrare.ordinal.fitting.problem.data import ArrayData
from ordinalrare.ordinal.fitting.problem.options import FitOptions
from ordinalrare.ordinal.fitting.result import FitResult


def refit_on_fold(
    data: ArrayData, options: FitOptions, rare_level: int, train_indices: IntArray, model_name: str
) -> FitResult:
    """Return the fit to the rows of ``data`` at ``train_indices``, tuned as ``options`` say.

    A continuous outcome gets the distinct values of those rows as its levels. Warnings name
    ``model_name``.

    ``rare_level`` is the index of the rare level.
    """
    train_data = data.select_rows(train_indices)
    if options.continuous:
        values, level = np.unique(train_data.level, return_inverse=True)
        train_data = replace(train_data, level=level, level_count=len(values))
    fit = fit_model(build_problem(train_data, options, rare_level)).fit
    if fit.fitted_model.recession_cone is not None:
        warn_at_caller(
            f"{model_name} is separated on a fold, and is scored at its limit.", SeparationWarning
        )
    elif not fit.convergence.converged:
        warn_at_caller(
            f"{model_name} did not converge on a fold, and is scored at its last iterate.",
            ConvergenceWarning,
        )
    return fit


def predict_held_out(
    data: ArrayData,
    options: FitOptions,
    rare_level: int,
    train_indices: IntArray,
    test_indices: IntArray,
    model_name: str = "The model",
) -> FloatArray:
    """Refit on ``train_indices``, and return the level probabilities at ``test_indices``.

    The indices select rows of ``data``, which is fitted with ``options``. ``model_name`` is quoted
    in messages. ``rare_level`` is the index of the rare level.
    """
    random_z = None if data.random_design is None else data.random_design.z[:, test_indices]
    return refit_on_fold(
        data, options, rare_level, train_indices, model_name
    ).fitted_model.compute_probabilities(*data.build_matrix(test_indices), random_z)
