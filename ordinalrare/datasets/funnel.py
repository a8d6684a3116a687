"""A simulated advertising log, whose campaigns and sites have an effect on each step."""

import numpy as np
import pandas as pd
from scipy import special

from ordinalrare.arrays import FloatArray

_STAGES = ["impression", "click", "cart", "purchase"]

# The true model, on the logit scale. Each tuple has a value for each of the three steps.
_LATER_INTERCEPTS = (-2.4, -1.8)
_CAMPAIGN_SD, _SITE_SD = 0.45, 0.5  # of the effect that the steps share
_STEP_SD_RATIO = 0.5  # of each step's own effect, to the shared one
_CLICKBAIT_LOADINGS = (1, -0.7, -0.7)
_DEVICE_EFFECTS = {"mobile": (0.3, -0.3, -0.3), "desktop": (0, 0.2, 0.3), "tablet": (0, 0, 0)}
_PRICE_SLOPES = (0, -0.2, -0.4)  # per standard deviation of the log price
_VISIT_SLOPES = (0.4, 0.5, 0.4)  # of log(1 + visits)
_HOUR_AMPLITUDE = 0.2

# The distribution of the predictors.
_DEVICE_PROPORTIONS = (0.6, 0.3, 0.1)
_LOG_PRICE_MEAN, _LOG_PRICE_SD = 3.5, 0.8
_FIRST_VISIT_PROPORTION = 0.4
_ZIPF_OFFSET = 10  # the traffic of the id of rank r is proportional to 1 / (r + this)


def _draw_ids(
    prefix: str, id_count: int, row_count: int, rng: np.random.Generator
) -> pd.Categorical:
    """Return ``row_count`` draws from ``id_count`` ids, whose labels start with ``prefix``.

    ``rng`` is the random number generator.
    """
    traffic = 1 / (_ZIPF_OFFSET + np.arange(id_count))
    codes = rng.choice(id_count, row_count, p=traffic / traffic.sum())
    return pd.Categorical.from_codes(codes, pd.Index([f"{prefix}{k}" for k in range(id_count)]))


def _draw_effects(
    ids: pd.Categorical, loadings: FloatArray, rng: np.random.Generator
) -> FloatArray:
    """Return each row's effect of ``ids`` by step, with ``loadings`` on their shared effect.

    ``rng`` is the random number generator.
    """
    draws = rng.normal(size=(len(ids.categories), 1 + len(loadings)))
    shared_effects, step_effects = np.hsplit(draws, [1])
    return (shared_effects * loadings + step_effects * _STEP_SD_RATIO * loadings[0])[ids.codes]


def make_funnel(
    n: int = 500_000,
    *,
    campaigns: int = 50,
    sites: int = 200,
    clickbait: bool = True,
    click_rate: float = 0.01,
    random_state: int = 0,
) -> pd.DataFrame:
    """Simulate an advertising log, in which about one impression in 2,000 ends in a purchase.

    Parameters
    ----------
    n : int
        Number of impressions.
    campaigns, sites : int
        Numbers of ids. A few have most of the traffic.
    clickbait : bool
        Whether sites with more clicks have fewer carts and purchases per click. Otherwise they
        have more.
    click_rate : float
        The probability of a click where all effects are 0.
    random_state : int
        Seed.

    Returns
    -------
    DataFrame
        ``stage`` (ordered: impression, click, cart, purchase), ``campaign``, ``site``, ``device``,
        ``hour``, ``price``, ``visits``, and ``truth``, the row's true probability of a purchase.
    """
    # A child stream, so that a caller who samples rows with the same seed does not sample ids.
    [rng] = np.random.default_rng(random_state).spawn(1)
    campaign, site = _draw_ids("c", campaigns, n, rng), _draw_ids("s", sites, n, rng)
    device = rng.choice(len(_DEVICE_EFFECTS), n, p=_DEVICE_PROPORTIONS)
    hour, price_score = rng.integers(24, size=n), rng.normal(size=n)
    visits = rng.geometric(_FIRST_VISIT_PROPORTION, n) - 1
    site_loadings = np.array(_CLICKBAIT_LOADINGS) if clickbait else np.ones(3)

    log_odds = np.array([*_DEVICE_EFFECTS.values()])[device]
    log_odds += (np.log(click_rate / (1 - click_rate)), *_LATER_INTERCEPTS)
    log_odds += _draw_effects(campaign, np.full(3, _CAMPAIGN_SD), rng)
    log_odds += _draw_effects(site, _SITE_SD * site_loadings, rng)
    log_odds += np.column_stack([price_score, np.log1p(visits)]) @ np.array(
        [_PRICE_SLOPES, _VISIT_SLOPES]
    )
    log_odds += _HOUR_AMPLITUDE * np.sin(np.pi * hour / 12)[:, None]
    reach_probabilities = special.expit(log_odds).cumprod(axis=1)
    stage = (rng.random((n, 1)) < reach_probabilities).sum(axis=1)
    return pd.DataFrame(
        {
            "stage": pd.Categorical.from_codes(stage, pd.Index(_STAGES), ordered=True),
            "campaign": campaign,
            "site": site,
            "device": pd.Categorical.from_codes(device, pd.Index([*_DEVICE_EFFECTS])),
            "hour": hour,
            "price": np.exp(_LOG_PRICE_MEAN + _LOG_PRICE_SD * price_score).round(2),
            "visits": visits,
            "truth": reach_probabilities[:, -1],
        }
    )
