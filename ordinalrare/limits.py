"""Size limits, which are checked before memory is allocated."""

from ordinalrare.exceptions import LimitError

MAX_OUTCOME_LEVELS = 50
MAX_FACTOR_LEVELS = 1_000
MAX_COLUMNS = 5_000
MAX_BASIS_COLUMNS = 1_000  # of one spline or polynomial, whose cost grows with their square or cube
MAX_SEQUENCE_LENGTH = 1_000_000  # of seq() or a:b in a formula
MAX_PARAMETERS = 8_000  # one dense Hessian of this order takes 0.5 GB
MAX_RANDOM_COLUMNS = 12
MAX_CROSSED_EFFECTS = 8_000  # crossed random effects also need a dense square matrix
MAX_CELLS = 1_000_000_000  # 8 GB of design matrix
MAX_PREDICTED_CELLS = 30_000_000  # rows times distinct outcome values; 2 GB at peak
MAX_EXACT_INTEGER = 2**53  # above this, float64 cannot represent every integer
MAX_PRIOR_SD = 10.0  # of an s() term, on the link scale; one that needs more separates the levels


def check_basis_size(function: str, argument: str, value: float, row_count: int) -> None:
    """Raise a LimitError before ``function`` builds about ``value`` columns of a basis.

    ``value`` is that of the parameter ``argument``, and the basis has ``row_count`` rows.
    """
    if value > MAX_BASIS_COLUMNS:
        raise LimitError(
            f"{function}(): {argument}={value:,.0f} is past the limit of "
            f"{MAX_BASIS_COLUMNS:,} columns for one term. "
            f"Lower {argument}, or write s(x), which chooses its own smoothness."
        )
    check_matrix_size(row_count, int(value), f"{function}()")


def check_sequence_length(length: float) -> None:
    """Raise a LimitError before a formula's ``seq()`` or ``a:b`` builds ``length`` values."""
    if length > MAX_SEQUENCE_LENGTH:
        raise LimitError(
            f"A sequence in the formula has {length:,.0f} values, and the limit is "
            f"{MAX_SEQUENCE_LENGTH:,}. Shorten it; to test for a range, write x >= low & x <= high."
        )


def check_matrix_size(row_count: int, column_count: int, widest_term: str) -> None:
    """Raise a LimitError if a design of ``row_count`` by ``column_count`` is too large.

    Both the columns and the cells are limited. The message names ``widest_term``.
    """
    if column_count > MAX_COLUMNS:
        raise LimitError(
            f"The model has {column_count:,} columns and the limit is {MAX_COLUMNS:,}. "
            f"The widest term is {widest_term!r}: drop terms or merge rare factor levels."
        )
    if row_count * column_count > MAX_CELLS:
        raise LimitError(
            f"{row_count:,} rows by {column_count:,} columns is past the limit of "
            f"{MAX_CELLS:,} cells in memory. "
            f"Pass a Dask DataFrame, or drop terms (the widest is {widest_term!r})."
        )
