"""The types of the string options of predictions, estimands and intervals."""

from typing import Literal

type Comparison = Literal["difference", "ratio", "odds_ratio"]
type IntervalMethod = Literal["wald", "profile"]
type RandomEffectsMode = Literal["conditional", "marginal", "zero"]
type MeasureName = Literal[
    "prob", "rare", "cumprob", "exceed", "step", "mean", "median", "quantile"
]
type ContrastMeasureName = MeasureName | Literal["win"]
type PredictedQuantity = Literal[
    "prob", "rare", "cumprob", "exceed", "step", "mean", "median", "linpred", "class"
]
