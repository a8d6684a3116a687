"""Conversion of a frame's rows to the predictors of Learning to Place."""

from dataclasses import dataclass

import numpy as np

from ordinalrare.arrays import FloatArray
from ordinalrare.design import Design, DesignMatrix, Rows, Sample, UnseenPolicy
from ordinalrare.design.data.variables import Variable
from ordinalrare.design.matrix.missing import build_matrix_with_missing
from ordinalrare.design.terms.integer_coded import IntegerCodedFactor
from ordinalrare.design.terms.unseen_levels import UNSEEN_POLICIES, apply_unseen_policy
from ordinalrare.exceptions import DataError, check_choice, format_values
from ordinalrare.placement.data.training_data import TrainingData


@dataclass(frozen=True)
class PredictorBuilder:
    """A ``design``, whose only offset is any exposure, and whether incomplete rows are scored."""

    design: Design
    keeps_missing: bool

    @property
    def exposure(self) -> str | None:
        """The name of the column of exposures."""
        return self.design.offsets[0].label if self.design.offsets else None

    @property
    def terms(self) -> dict[str, slice]:
        """Each term's columns. The exposure counts as a term, and has the last column."""
        terms, width = dict(self.design.terms), self.design.column_count
        if self.exposure is not None:
            terms[self._exposure_term] = slice(width, width + 1)
        return terms

    @property
    def term_variables(self) -> dict[str, list[str]]:
        """The variables that each of ``terms`` uses."""
        exposure_variables = {} if self.exposure is None else {self._exposure_term: [self.exposure]}
        return self.design.term_variables | exposure_variables

    @property
    def _exposure_term(self) -> str:
        """The name of the exposure's term, distinct from the names of the design's terms."""
        is_name_taken = self.exposure in self.design.terms
        return f"{self.exposure}, as exposure" if is_name_taken else str(self.exposure)

    def build_matrix(self, rows: Rows, unseen: UnseenPolicy = "auto") -> DesignMatrix:
        """Return the unencoded predictors of ``rows``, with the mask of the rows to score.

        ``unseen`` is the policy for levels that the fit did not have.
        """
        check_choice("unseen", unseen, UNSEEN_POLICIES)
        x, unseen_levels = build_matrix_with_missing(self.design, rows)
        scored_mask = ~apply_unseen_policy(unseen_levels, unseen, len(rows))
        if not self.keeps_missing:
            scored_mask &= ~np.isnan(x).any(axis=1)
        if self.exposure is not None:
            exposure = self._read_exposures(self.exposure, rows)
            x = np.column_stack([x, np.log(exposure)])
            scored_mask = scored_mask & ~np.isnan(exposure)
        return DesignMatrix(x, None, scored_mask)

    def build_training_data(self, sample: Sample, y: FloatArray) -> TrainingData:
        """Return the training data of ``sample``, whose outcomes are ``y``."""
        x, _, scored_mask = self.build_matrix(sample.rows)
        if not scored_mask.all():
            raise DataError(
                f"The exposure {self.exposure!r} is missing in row(s) "
                f"{format_values(sample.index[~scored_mask])}. Fill it in, or drop those rows."
            )
        integer_coded_columns = tuple(
            columns.start
            for term, columns in zip(self.design.structure, self.design.terms.values())
            if isinstance(self.design.factors[term[0][0]], IntegerCodedFactor)
        )
        roles = sample.weights, sample.groups, sample.times
        return TrainingData(
            x,
            y,
            *roles,
            integer_coded_columns=integer_coded_columns,
            has_exposure=self.exposure is not None,
        )

    def _read_exposures(self, name: str, rows: Rows) -> FloatArray:
        """Return column ``name`` of ``rows`` as positive numbers or NaN, with durations in days."""
        variable = self.design.variables[name]
        values = rows.columns[name]
        if variable.kind == "duration":
            values = values / np.timedelta64(1, "D")
        elif variable.kind != "number":
            values = Variable("number").read_column(name, variable.to_series(name, values))
        if (invalid_mask := (values <= 0) | np.isinf(values)).any():
            raise DataError(
                f"The exposure {name!r} must be above 0 and finite, but is "
                f"{format_values(values[invalid_mask])} in row(s) "
                f"{format_values(rows.index[invalid_mask])}. A row without exposure can have no "
                "outcome; drop it."
            )
        return values
