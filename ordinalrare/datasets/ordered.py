"""Data sets with an ordered outcome whose extreme level is rare."""

from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

from ordinalrare.arrays import FloatArray
from ordinalrare.exceptions import check_choice

type SimulationDesign = Literal["sparse", "dense", "proportional"]

# The true model of make_stages, on the logit scale. The thresholds are those of a non-smoker of
# the mean age and body-mass index.
_STAGES = ["none", "mild", "moderate", "severe"]
_STAGE_THRESHOLDS = np.array([0.3, 2.6, 4.9])
_AGE_SLOPE = 0.05
_SMOKER_SLOPE = 0.6
_BMI_SLOPES = [0.03, 0.13, 0.13]  # one for each threshold

# The distribution of the predictors in make_stages.
_AGE_MEAN = 55
_AGE_SD = 12
_AGE_RANGE = (20, 90)
_BMI_MEAN = 27
_BMI_PER_YEAR = 0.05
_BMI_SD = 4
_BMI_RANGE = (16, 42)
_SMOKER_PROPORTION = 0.25

# The study of Faletto and Bien.
_PRESTO_LEVELS = [1, 2, 3, 4]
_PRESTO_THRESHOLDS = [0, 4, 6]
_MAX_SLOPE_CHANGE = 0.5  # between adjacent thresholds
_SPARSE_PROBABILITIES = [2 / 3, 1 / 6, 1 / 6]  # of no change, an increase and a decrease
_MAX_DRAWS = 1000  # with many predictors, nearly every draw has crossing probabilities


class Simulation(NamedTuple):
    """Simulated rows, with the true probabilities and slopes.

    Attributes
    ----------
    data : DataFrame
        The outcome ``y`` (1 to 4) and predictors ``x1``, ``x2``, ...
    prob : DataFrame
        Each row's true probability of each level.
    coef : DataFrame
        True slopes, columns by thresholds, in this package's sign.
    """

    data: pd.DataFrame
    prob: pd.DataFrame
    coef: pd.DataFrame


def make_stages(n: int = 3000, *, random_state: int = 0) -> pd.DataFrame:
    """Simulate patients with a disease stage whose last level is rare.

    Age and smoking act alike on all thresholds. Body-mass index acts more strongly on the later
    ones, and sex has no effect.

    Parameters
    ----------
    n : int
        Number of rows.
    random_state : int
        Seed.

    Returns
    -------
    DataFrame
        ``stage`` (ordered: none, mild, moderate, severe), ``age``, ``bmi``, ``smoker``, ``sex``.
    """
    rng = np.random.default_rng(random_state)
    age = rng.normal(_AGE_MEAN, _AGE_SD, n).clip(*_AGE_RANGE).round()
    bmi = _BMI_MEAN + _BMI_PER_YEAR * (age - _AGE_MEAN) + rng.normal(0, _BMI_SD, n)
    bmi = bmi.clip(*_BMI_RANGE).round(1)
    smoker = rng.random(n) < _SMOKER_PROPORTION
    latent = _AGE_SLOPE * (age - _AGE_MEAN) + _SMOKER_SLOPE * smoker + rng.logistic(size=n)
    thresholds = _STAGE_THRESHOLDS - np.outer(bmi - _BMI_MEAN, _BMI_SLOPES)
    stage = (latent[:, None] > thresholds).sum(axis=1)
    return pd.DataFrame(
        {
            "stage": pd.Categorical.from_codes(stage, _STAGES, ordered=True),
            "age": age,
            "bmi": bmi,
            "smoker": np.where(smoker, "yes", "no"),
            "sex": rng.choice(["female", "male"], n),
        }
    )


def make_presto(
    design: SimulationDesign = "sparse", *, n: int = 2500, p: int = 10, random_state: int = 0
) -> Simulation:
    """Simulate one run of the study in Faletto and Bien (2023).

    Predictors are uniform on (-1, 1), thresholds are 0, 4 and 6, and the first slopes are all -1
    (the paper's sign is the opposite). Each later threshold changes each slope by a random amount.
    A draw in which the true curves cross on a row, or a level is empty, is drawn again.

    Parameters
    ----------
    design : {"sparse", "dense", "proportional"}
        The changes are 0, 0.5 or -0.5 with probabilities 2/3, 1/6 and 1/6; uniform on
        (-0.5, 0.5); or all 0.
    n : int
        Number of rows.
    p : int
        Number of predictors.
    random_state : int
        Seed.

    Returns
    -------
    Simulation
        The rows, with their true probabilities and the true slopes.
    """
    check_choice("design", design, ("sparse", "dense", "proportional"))
    rng = np.random.default_rng(random_state)
    column_names = [f"x{index + 1}" for index in range(p)]
    for _ in range(_MAX_DRAWS):
        x = rng.uniform(-1, 1, (n, p))
        changes = _draw_slope_changes(design, p, rng)
        slopes = -np.column_stack([np.ones(p), changes]).cumsum(axis=1)
        cumulative = expit(_PRESTO_THRESHOLDS - x @ slopes)
        prob = np.diff(cumulative, prepend=0, append=1)
        y = 1 + (rng.random((n, 1)) > cumulative).sum(axis=1)
        if prob.min() > 0 and len(np.unique(y)) == len(_PRESTO_LEVELS):
            data = pd.DataFrame({"y": y, **dict(zip(column_names, x.T))})
            coef = pd.DataFrame(slopes, column_names, ["1|2", "2|3", "3|4"])
            return Simulation(data, pd.DataFrame(prob, columns=_PRESTO_LEVELS), coef)
    raise ValueError(f"With n={n} and p={p}, every draw had crossing curves or an empty level.")


def _draw_slope_changes(design: SimulationDesign, p: int, rng: np.random.Generator) -> FloatArray:
    """Return random slope changes under ``design`` at the later thresholds, of shape (p, 2).

    ``p`` is the number of columns. ``rng`` is the random number generator.
    """
    shape = (p, len(_PRESTO_THRESHOLDS) - 1)
    if design == "sparse":
        return rng.choice(
            [0, _MAX_SLOPE_CHANGE, -_MAX_SLOPE_CHANGE], shape, p=_SPARSE_PROBABILITIES
        )
    # Drawn for the proportional design too, so that one seed gives both the same noise.
    changes = rng.uniform(-_MAX_SLOPE_CHANGE, _MAX_SLOPE_CHANGE, shape)
    return changes if design == "dense" else np.zeros(shape)


def load_fair() -> pd.DataFrame:
    """Load Fair's (1978) survey of 6,366 married women, as shipped by statsmodels.

    Returns
    -------
    DataFrame
        statsmodels' columns. ``rate_marriage`` runs from 1 (very poor, 1.6%) to 5 (very good).
    """
    from statsmodels.datasets import fair

    return fair.load_pandas().data.astype({"rate_marriage": int})


def load_randhie() -> pd.DataFrame:
    """Load 20,190 records of the RAND Health Insurance Experiment, as shipped by statsmodels.

    Runs of records repeat the same values, as one person's would over several years. No column
    names the person, so standard errors that assume independent records are too small.

    Returns
    -------
    DataFrame
        statsmodels' columns, with its three health dummies joined into ``health`` (ordered:
        excellent, good, fair, poor; 1.5% are poor). ``mdvis``, visits to a doctor, is heavy-tailed.
        ``disea`` is the number of chronic diseases, and ``physlm`` a physical limitation.
    """
    from statsmodels.datasets import randhie

    data = randhie.load_pandas().data
    dummies = ["hlthg", "hlthf", "hlthp"]
    codes = data[dummies].to_numpy(dtype=int) @ [1, 2, 3]  # excellent health has no dummy
    health = pd.Categorical.from_codes(codes, ["excellent", "good", "fair", "poor"], ordered=True)
    return data.drop(columns=dummies).assign(health=health)
