"""Chi-square and Wald tests, as the rows of a table and as statsmodels' results."""

from typing import Any

import numpy as np
from scipy import special

from ordinalrare.arrays import FloatArray
from ordinalrare.ordinal.inference.core.corrections import SatterthwaiteCorrection
from ordinalrare.ordinal.inference.core.delta_method import Estimates
from ordinalrare.ordinal.solvers.linalg.dense import MIN_DENOMINATOR

HypothesisTest = dict[
    str, float
]  # df, statistic and pvalue; for an F, df_denom and perhaps df_num too

_RANK_TOLERANCE = 1e-12  # an eigenvalue of the effects' correlations that is rounding error


def make_chi_square_test(statistic: float, df: int) -> HypothesisTest:
    """Return the table row of a chi-square ``statistic`` with ``df`` degrees of freedom."""
    return {"df": df, "statistic": statistic, "pvalue": special.chdtrc(df, statistic)}  # ty: ignore[no-matching-overload]


def make_undefined_test(df: int) -> HypothesisTest:
    """Return a test on ``df`` degrees of freedom whose statistic and p-value are NaN."""
    return {"df": df, "statistic": np.nan, "pvalue": np.nan}


def compute_wald_test(effect: FloatArray, cov: FloatArray, df: float) -> HypothesisTest:
    """Return the Wald test that ``effect`` is 0, ignoring redundant entries.

    If ``cov`` has finite degrees of freedom ``df``, the statistic is Hotelling's, scaled to F.
    """
    scale = np.sqrt(np.maximum(cov.diagonal(), MIN_DENOMINATOR))
    eigenvalues, eigenvectors = np.linalg.eigh(cov / np.outer(scale, scale))
    positive_mask = eigenvalues > _RANK_TOLERANCE
    statistic = float(
        (
            ((effect / scale) @ eigenvectors[:, positive_mask]) ** 2 / eigenvalues[positive_mask]
        ).sum()
    )
    hypothesis_count = int(positive_mask.sum())
    if np.isinf(df):
        return make_chi_square_test(statistic, hypothesis_count)
    df_denom = df - hypothesis_count + 1
    statistic *= df_denom / (df * hypothesis_count)
    pvalue = special.fdtrc(hypothesis_count, df_denom, statistic)  # ty: ignore[no-matching-overload]
    return {"df": hypothesis_count, "df_denom": df_denom, "statistic": statistic, "pvalue": pvalue}


def correct_wald_test(test: HypothesisTest, correction: SatterthwaiteCorrection) -> HypothesisTest:
    """Return the chi-square Wald ``test`` as an F test, with the Satterthwaite ``correction``."""
    if np.isinf(correction.df):
        return test
    wald, hypothesis_count = test["statistic"] / float(correction.variance_factor), test["df"]
    pvalue = correction.compute_pvalue(wald, hypothesis_count)
    return {
        "df": hypothesis_count,
        "df_denom": float(correction.df),
        "statistic": wald / hypothesis_count,
        "pvalue": pvalue,
    }


def correct_ratio_test(test: HypothesisTest, correction: SatterthwaiteCorrection) -> HypothesisTest:
    """Return the likelihood-ratio ``test`` with the p-value of its F test under ``correction``."""
    pvalue = correction.compute_pvalue(correction.convert_deviance(test["statistic"]), test["df"])
    row = {key: value for key, value in test.items() if key != "pvalue"}
    return row | {"df_denom": float(correction.df), "pvalue": pvalue}


def make_t_test_results(estimates: Estimates, null: FloatArray) -> Any:
    """Return statsmodels' ``ContrastResults`` for separate tests of ``estimates = null``."""
    from statsmodels.stats.contrast import ContrastResults

    effect, sd, df = estimates.values, estimates.adjusted_se, estimates.df
    statistic = (effect - null) / sd
    if np.isinf(df).all():
        return ContrastResults(effect=effect, sd=sd, statistic=statistic, distribution="norm")
    return ContrastResults(
        effect=effect, sd=sd, t=statistic, df_denom=df[0] if np.ptp(df) == 0 else df
    )


def make_joint_test_results(test: HypothesisTest) -> Any:
    """Return the chi-square or F ``test`` as statsmodels' ``ContrastResults``."""
    from statsmodels.stats.contrast import ContrastResults

    statistic, df = test["statistic"], test.get("df_num", test["df"])
    if test.get("df_denom", np.inf) < np.inf:
        return ContrastResults(F=statistic, df_num=df, df_denom=test["df_denom"])
    if "df_denom" in test:  # an F with an infinite denominator
        statistic *= df
    return ContrastResults(
        chi2=statistic, statistic=statistic, df_denom=df, distribution="chi2", distargs=(df,)
    )
