"""The user-facing regularization path of a penalized fit."""

from collections.abc import Callable
from numbers import Real
from typing import Any

import pandas as pd

from ordinalrare.arrays import FloatArray
from ordinalrare.ordinal.inference.context import FitContext
from ordinalrare.ordinal.inference.diagnostics import check_fit
from ordinalrare.ordinal.inference.path_point import fit_at_lam


class Path[Results]:
    """A penalized model's fits along ``lam``, largest first."""

    def __init__(self, context: FitContext, make_results: Callable[[FitContext], Results]) -> None:
        self._context = context
        self._make_results = make_results

    @property
    def lams(self) -> FloatArray:
        """The penalty strengths ``lam`` at which the path was fitted."""
        return self._context.tuning.path.lams.copy()

    def _make_tidy_frame(
        self, transform: Any, value_name: str, label_name: str, labels: list[str]
    ) -> pd.DataFrame:
        """Return ``transform`` of the parameters at each ``lam``, as a long-format frame.

        The values are in the column ``value_name``, and their ``labels`` in the column
        ``label_name``.
        """
        names, x = self._context.names, self._context.tuning.path.x
        slope_mask = ~names.parameters.scale_column_mask
        values = transform(names.parameters.scale_reparameterization(x))[:, slope_mask]
        index = pd.MultiIndex.from_product(
            [self.lams, pd.Index(names.columns)[slope_mask], labels],
            names=["lam", "column", label_name],
        )
        return pd.Series(values.ravel(), index, name=value_name).reset_index()

    @property
    def coef(self) -> pd.DataFrame:
        """A tidy frame of ``lam``, ``column``, ``threshold`` and ``coef``."""
        names = self._context.names
        return self._make_tidy_frame(
            names.parameters.compute_slopes, "coef", "threshold", names.thresholds
        )

    @property
    def differences(self) -> pd.DataFrame:
        """A tidy frame of ``lam``, ``column``, ``pair`` and ``difference``."""
        names = self._context.names
        return self._make_tidy_frame(
            names.parameters.compute_differences, "difference", "pair", names.threshold_pairs
        )

    @property
    def cv(self) -> pd.DataFrame:
        """``score``, ``se`` and ``converged`` by ``lam``.

        The score is what chose ``lam``, lower being better: the held-out score, AIC, BIC, or minus
        the log evidence. It is NaN if ``lam`` was given as a number.
        """
        tuning = self._context.tuning
        converged = tuning.path.all_converged
        columns = {"score": tuning.scores, "se": tuning.standard_errors, "converged": converged}
        return pd.DataFrame(columns, pd.Index(self.lams, name="lam"), copy=True)

    def at(self, lam: float) -> Results:
        """Return the results at ``lam``, which need not be on the path."""
        if not (isinstance(lam, Real) and float(lam) >= 0):
            raise ValueError(f"lam must be a number from 0; got {lam!r}.")
        context = fit_at_lam(self._context, float(lam))
        check_fit(context)
        return self._make_results(context)

    def __repr__(self) -> str:
        return f"<Path of {len(self.lams)} lams, from {self.lams[0]:.3g} to {self.lams[-1]:.3g}>"
