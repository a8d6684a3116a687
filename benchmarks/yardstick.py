"""The baseline time Y: one statsmodels proportional odds fit to the same data."""

import numpy as np
import pandas as pd
from statsmodels.miscmodels.ordinal_model import OrderedModel

from benchmarks.common import measure_seconds
from ordinalrare.design import prepare_sample


def build_arrays(formula, data):
    """Return the design matrix and the integer outcome codes of ``formula`` on ``data``."""
    sample = prepare_sample(formula, data, scope={})
    x = np.ascontiguousarray(sample.design.build_matrix(sample.rows).x)
    return x, pd.factorize(sample.outcome, sort=True)[0]


def create_baseline_fit(formula, data):
    """Return a callable that fits statsmodels' ``OrderedModel`` to ``formula`` on ``data``."""
    x, y = build_arrays(formula, data)
    return lambda: OrderedModel(y, x, distr="logit").fit(method="bfgs", disp=0)


def measure_baseline_seconds(formula, data):
    """Return Y, the median seconds of the statsmodels fit of ``formula`` on ``data``."""
    return measure_seconds(create_baseline_fit(formula, data))
