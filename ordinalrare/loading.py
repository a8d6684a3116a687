"""``load``: a saved file to the results of whichever model wrote it."""

import os
from collections.abc import Mapping
from typing import Any

from ordinalrare import archive
from ordinalrare.design import get_caller_scope
from ordinalrare.migrations import migrate_state
from ordinalrare.ordinal.results import make_results
from ordinalrare.ordinal.serialization import load_context
from ordinalrare.placement import L2PResults
from ordinalrare.placement.serialization import load_fit


def load(path: str | os.PathLike[str], *, scope: Mapping[str, Any] | None = None) -> Any:
    """Open a model that was written by ``results.save(path)``.

    A model holds its formula, which is Python code: open only files that you trust.

    Parameters
    ----------
    path : str or path
        The saved file.
    scope : mapping, optional
        Your own functions and modules that the formula or an ``l2p`` classifier uses, by name.
        By default they are looked up where ``load`` is called. They are never imported.

    Returns
    -------
    OrdinalResults or L2PResults

    Raises
    ------
    StorageError
        If the file is damaged, is not a model, or has a newer format; or if a name that it uses is
        missing from ``scope``, or now computes other values.
    """
    scope = get_caller_scope() if scope is None else scope
    with archive.open_archive(path) as contents:
        state = migrate_state(contents, scope)
        if contents.kind == "l2p":
            return L2PResults(load_fit(state, scope))
        return make_results(load_context(state, scope))
