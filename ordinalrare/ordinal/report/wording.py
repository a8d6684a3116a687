"""Text formatting that summaries and plots have in common."""

from ordinalrare.ordinal.fitting.problem.path_records import TuningResult
from ordinalrare.ordinal.fitting.result import FitResult
from ordinalrare.ordinal.inference.core.parameter_names import ParameterNames
from ordinalrare.ordinal.likelihood.scoring import SCORING_RULES

_MAX_LIST_LENGTH = 160  # characters; a longer list is replaced by a count


def format_name_list(names: list[str], plural_noun: str) -> str:
    """Return ``names`` joined by commas, or their count and ``plural_noun`` if that is too long."""
    text = ", ".join(names)
    return text if len(text) <= _MAX_LIST_LENGTH else f"{len(names)} {plural_noun}"


def format_criterion_label(
    template: str, fit: FitResult, names: ParameterNames, tuning: TuningResult
) -> str:
    """Return ``template`` with the fold count of ``tuning`` and the score name of ``fit``.

    ``names`` has the labels of the levels.
    """
    scoring = SCORING_RULES[fit.options.scoring]
    score_name = scoring.title
    if fit.options.scoring == scoring.rare_name:
        score_name += f" for {names.levels.fitted_labels[fit.rare_level]}"
    return template.format(folds=tuning.path.held_out_scores.shape[-1], score=score_name)
