"""The estimates and fit statistics of an ordinal model, labeled by column and level."""

from typing import Any

import pandas as pd

from ordinalrare.exceptions import warn_at_caller
from ordinalrare.ordinal.fitting.result import FitResult
from ordinalrare.ordinal.inference.context import FitContext
from ordinalrare.ordinal.inference.core.delta_method import Estimates
from ordinalrare.ordinal.inference.level_tables import tabulate_level_covariances
from ordinalrare.ordinal.inference.variance_components import tabulate_random_effects
from ordinalrare.ordinal.outcomes.selection import select_outcome_strategy
from ordinalrare.ordinal.outcomes.strategy import OutcomeStrategy


class AttributesMixin:
    """The labeled estimates and statistics of a fit, which ``context`` computes."""

    def __init__(self, context: FitContext) -> None:
        self.context = context

    @property
    def outcome_strategy(self) -> OutcomeStrategy:
        """The numerics for the kind of outcome, for code that extends the package."""
        return select_outcome_strategy(self.context)

    def _label_params(self, values: Any) -> pd.Series:
        """Return a copy of ``values`` as a Series indexed by the parameter names."""
        return pd.Series(values, self.context.names.params, copy=True)

    @property
    def _estimates(self) -> Estimates:
        return self.context.params

    @property
    def record(self) -> FitResult:
        """The frozen record of the fit, as arrays, for code that extends the package."""
        return self.context.fit

    @property
    def formula(self) -> str:
        """The model formula, as it was passed to ``polr`` or ``presto``."""
        return self.context.frame.sample.formula

    @property
    def levels(self) -> list[Any]:
        """The outcome's labels, lowest first."""
        return list(self.context.frame.levels.labels)

    @property
    def rare(self) -> Any:
        """The label of the level of interest."""
        return self.context.frame.levels.fitted_labels[self.record.rare_level]

    @property
    def aliased(self) -> list[str]:
        """The columns left out because they are constant or follow from earlier ones."""
        return self.context.names.aliased

    @property
    def separated(self) -> list[str]:
        """The levels or columns that separate the outcome.

        In ``polr`` their slopes are infinite. In ``presto`` a weak prior keeps them finite.
        """
        return list(self.context.separated)

    @property
    def params(self) -> pd.Series:
        """Slopes, then thresholds. A shared slope is ``age``, a free one ``age[low|mid]``.

        Any scale effects, such as ``scale.age``, follow the slopes. Structured thresholds are given
        as in ``clm``, by ``threshold.1`` and ``spacing`` for example. Under separation one may be
        infinite, or NaN if the data does not identify its sign.
        """
        return self._label_params(self.record.fitted_model.params)

    @property
    def coef(self) -> pd.DataFrame:
        """The slopes, columns by thresholds."""
        fitted_model = self.record.fitted_model
        return self.context.names.label_by_threshold(fitted_model.coef)[
            ~fitted_model.parameters.scale_column_mask
        ]

    @property
    def differences(self) -> pd.DataFrame:
        """Each slope minus the previous one, as columns by threshold pairs; 0 if fused."""
        fitted_model = self.record.fitted_model
        return self.context.names.label_by_pair(fitted_model.differences)[
            ~fitted_model.parameters.scale_column_mask
        ]

    @property
    def smooth_terms(self) -> pd.DataFrame:
        """A row for each ``s()`` term, and for each interaction that ``s(.)`` added.

        ``sd`` is the standard deviation of its effect over the rows. ``edf`` is its effective
        degrees of freedom, of which ``edf_differences`` go to changes by threshold. ``statistic``,
        an F on ``df``, and ``pvalue`` test that it has no effect.
        """
        if self.context.smooth_terms is None:
            raise AttributeError("The formula has no s() term.")
        return self.context.smooth_terms.copy()

    def get_level_effects(self, term: str) -> pd.DataFrame:
        """Return the effect of each level of a factor within ``s()``.

        Parameters
        ----------
        term : str
            The term, such as ``"s(site)"``, or its variable.

        Returns
        -------
        DataFrame
            A row for each level, with its ``count`` of training observations. Each threshold has a
            column of effects, such as ``"click|cart"``, and one of standard errors, such as
            ``"click|cart_se"``. A term with one effect for all thresholds has ``effect`` and
            ``effect_se``. Effects are on the link scale, and positive toward higher levels.
        """
        return self.context.tabulate_level_effects(term)

    @property
    def level_covariances(self) -> pd.DataFrame:
        """How the effects of each ``s()`` factor's levels vary, if they differ by threshold.

        The index is by term and threshold. ``sd`` is the effects' standard deviation there, and
        each other column has their correlation with those at another threshold.
        """
        return tabulate_level_covariances(self.record.fitted_model, self.context.names)

    @property
    def variance_components(self) -> pd.DataFrame:
        """The random effects' standard deviations and correlations, by grouping.

        The columns are ``estimate``, ``se``, and the 95% limits ``ci_lower`` and ``ci_upper``: of
        the profile likelihood for a standard deviation, and on Fisher's scale for a correlation.
        """
        self.context.require_random_effects()
        return self.context.get_variance_components(0.05).copy()

    @property
    def random_effects(self) -> dict[str, pd.DataFrame]:
        """For each grouping, a frame with a row for each group, as lme4's ``ranef`` gives.

        A column such as ``Intercept`` has the modes of an effect, and ``Intercept_se`` their
        standard errors, given the parameters.
        """
        self.context.require_random_effects()
        fitted_model = self.record.fitted_model
        scale_factor = fitted_model.parameters.scale_reparameterization.compute_factor(
            fitted_model.x
        )
        return tabulate_random_effects(
            self.context.frame.design, self.context.group_effects, scale_factor
        )

    @property
    def thresholds(self) -> pd.Series:
        """The thresholds between adjacent outcome levels, on the link scale."""
        return pd.Series(self.record.fitted_model.thresholds, self.context.names.thresholds)

    def cov_params(self) -> pd.DataFrame:
        """Return the covariance of ``params``.

        For a penalized fit this is the expected squared error over the posterior, which includes
        the bias of the shrinkage and the uncertainty of ``lam``.

        Returns
        -------
        DataFrame
        """
        names = self.context.names.params
        return pd.DataFrame(self.context.params.cov, names, names, copy=True)

    @property
    def bse(self) -> pd.Series:
        """The standard errors of ``params``."""
        return self._label_params(self._estimates.se)

    @property
    def tvalues(self) -> pd.Series:
        """``params`` over their standard errors.

        With random terms the standard errors are first adjusted for the estimated group variances.
        """
        return self._label_params(self._estimates.t_statistics)

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided p-values of ``tvalues``: normal, or Student's on ``df_design``.

        With random terms they are Student's on each parameter's own degrees of freedom.
        """
        return self._label_params(self._estimates.pvalues)

    @property
    def df_design(self) -> float:
        """The degrees of freedom of t and F: clusters less strata, or weighted rows less one.

        It is infinite without either. A slope that rests on a few of them has fewer.
        """
        return self.context.degrees_of_freedom.design_df

    @property
    def nobs(self) -> float:
        """The number of observations: the sum of any frequency ``weights``, else the row count."""
        return self.context.nobs

    @property
    def llf(self) -> float:
        """The log-likelihood: the one in the objective, without any penalty or prior."""
        return self.context.statistics.llf

    @property
    def llnull(self) -> float:
        """The log-likelihood of the null model, which has only thresholds and any offset."""
        return self.context.statistics.llnull

    @property
    def df_model(self) -> float:
        """The number of distinct slopes and scale effects; the effective number if shrunk."""
        layout = self.record.fitted_model.layout
        df = (
            self.context.statistics.df
            - (self.record.parameter_count - layout.coefficient_count)
            - layout.parameters_per_column
        )
        return int(df) if df.is_integer() else df

    @property
    def df_resid(self) -> float:
        """``nobs`` minus ``df_model`` and the number of thresholds and variance components."""
        return self.nobs - self.context.statistics.df

    @property
    def prsquared(self) -> float:
        """McFadden's pseudo R-squared, 1 - ``llf`` / ``llnull``."""
        return 1 - self.llf / self.llnull

    @property
    def aic(self) -> float:
        """Akaike's criterion, counting ``df_model``, the thresholds and any variances.

        With sampling weights or clusters it is the design-based AIC (Lumley and Scott 2015), in
        which each parameter counts as its design effect.
        """
        return self.context.aic

    @property
    def bic(self) -> float:
        """Schwarz's criterion, counting ``df_model``, the thresholds and any variances.

        With sampling weights or clusters it is NaN, with a warning.
        """
        if not self.record.options.has_independent_rows:
            warn_at_caller(
                "bic is NaN: it assumes independent rows, and the fit has sampling weights or "
                "clusters. Use aic, which is design-based."
            )
            return float("nan")
        return self.context.statistics.bic

    @property
    def crossing(self) -> float:
        """The proportion of observations whose curves cross: 0, except in a format 1 file."""
        return self.context.statistics.crossing

    @property
    def touching(self) -> float:
        """The proportion of training observations at which two cumulative curves are equal."""
        return self.context.statistics.touching

    @property
    def converged(self) -> bool:
        """Whether the optimality conditions hold."""
        return self.record.convergence.converged

    @property
    def objective(self) -> float:
        """The value minimized: the mean negative log-likelihood plus any penalty and prior."""
        return self.record.convergence.objective

    @property
    def lam(self) -> float:
        """The strength of the penalty; 0 for ``polr``."""
        return self.record.lam

    @property
    def lam_max(self) -> float:
        """The smallest ``lam`` that fuses all that is penalized; infinite for the ridge."""
        return self.context.lam_max
