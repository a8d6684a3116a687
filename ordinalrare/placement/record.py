"""The frozen record of a fit: the array-level model and its training sample."""

from dataclasses import dataclass
from typing import Any

from ordinalrare.arrays import FloatArray, IntArray
from ordinalrare.design import Design, Rows, Sample
from ordinalrare.design.dask.scan import is_dask
from ordinalrare.placement.data.training_data import TrainingData
from ordinalrare.placement.predictors import PredictorBuilder
from ordinalrare.placement.training.model import PlacementModel


@dataclass(frozen=True, eq=False, repr=False)
class L2PFit:
    """The complete state of a Learning to Place fit.

    Attributes
    ----------
    sample : Sample
        The training cases, and the design fitted to them.
    predictors : PredictorBuilder
        Builds the predictors of any rows with that design.
    y : ndarray of shape (nobs,)
        The training outcomes, in the sample's order.
    model : PlacementModel
        The fitted model.
    label_column, time_column : str or None
        The columns of the cases' labels and times.
    population_size : int
        The number of usable rows: more than ``nobs`` when a Dask DataFrame was sampled.
    """

    sample: Sample
    predictors: PredictorBuilder
    y: FloatArray
    model: PlacementModel
    label_column: str | None
    time_column: str | None
    population_size: int

    @property
    def design(self) -> Design:
        """The design, which maps rows to predictors."""
        return self.sample.design

    @property
    def nobs(self) -> int:
        """The number of training cases."""
        return len(self.y)

    @property
    def outcome_name(self) -> str:
        """The left-hand side of the formula."""
        return str(self.sample.outcome.name)

    def build_training_data(self) -> TrainingData:
        """Return the training data as arrays. Caching them would double the model's size."""
        return self.predictors.build_training_data(self.sample, self.y)

    def build_predictors(self, row_indices: IntArray) -> FloatArray:
        """Return the predictors of the training cases at ``row_indices``."""
        return self.predictors.build_matrix(self.sample.rows.take(row_indices)).x

    def read_rows(self, new_data: Any) -> Rows:
        """Return the rows of ``new_data`` as the design reads them; for None, the training rows."""
        if is_dask(new_data):
            raise TypeError(
                "Only predict(), quantile() and exceedance() take a Dask DataFrame; pass "
                "new.compute()."
            )
        return self.sample.rows if new_data is None else self.design.read_rows(new_data)
