"""The simulated advertising log."""

import pytest
from pandas.testing import assert_frame_equal

from ordinalrare.datasets import make_funnel


def test_truth_is_the_purchase_probability():
    log = make_funnel(200_000, click_rate=0.2)
    purchases = (log.stage == "purchase").groupby(log.truth > log.truth.quantile(0.9))
    expected = log.truth.groupby(log.truth > log.truth.quantile(0.9)).sum()
    assert purchases.sum().to_numpy() == pytest.approx(expected.to_numpy(), rel=0.1)
    assert_frame_equal(make_funnel(100), make_funnel(100))


@pytest.mark.parametrize(("clickbait", "sign"), [(True, -1), (False, 1)])
def test_clickbait_sets_the_sign_of_the_correlation_between_steps(clickbait, sign):
    log = make_funnel(200_000, sites=40, click_rate=0.2, clickbait=clickbait)
    clicks, carts = ((log.stage >= stage).groupby(log.site).mean() for stage in ("click", "cart"))
    assert sign * clicks.corr(carts / clicks) > 0.4
