"""``anova``: likelihood-ratio tests between results."""

import pandas as pd

from ordinalrare.ordinal.hypothesis_tests.anova import make_deviance_table
from ordinalrare.ordinal.results import OrdinalResults
from ordinalrare.runtime import limit_blas_threads


@limit_blas_threads()
def anova(*fits: OrdinalResults) -> pd.DataFrame:
    """Compare nested ``polr`` fits of the same rows by likelihood-ratio tests.

    With ``firth=True`` the ratio is of penalized likelihoods, both with the larger model's penalty.
    The p-value of an added variance allows for its boundary at 0. If the models' random effects
    were integrated out by different approximations, they are refitted by one.

    Parameters
    ----------
    *fits : OrdinalResults
        Two or more fits, in any order.

    Returns
    -------
    DataFrame
        A row for each model, smallest first: ``n_params``, ``llf``, ``aic``, and the ``df``,
        ``statistic`` and ``pvalue`` of the test against the row above. With random terms the test
        is an F, whose denominator has ``df_denom`` degrees of freedom.
    """
    if len(fits) < 2 or not all(isinstance(fit, OrdinalResults) for fit in fits):
        raise TypeError(
            f"anova takes two or more polr fits; got {[type(fit).__name__ for fit in fits]}. "
            "For the terms of one, use drop1()."
        )
    return make_deviance_table([fit.context for fit in fits])
