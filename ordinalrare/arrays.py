"""Type aliases for the kinds of array, and a base class that makes a record's arrays read-only."""

import numpy as np
from numpy.typing import NDArray

type FloatArray = NDArray[np.floating]
type IntArray = NDArray[np.integer]  # indices, codes and counts
type BoolArray = NDArray[np.bool_]  # masks


class ReadOnly:
    """A base for frozen dataclasses, whose arrays then cannot be written to either."""

    def __post_init__(self) -> None:
        for name, value in list(vars(self).items()):
            if isinstance(value, np.ndarray):
                view = value.view()
                view.flags.writeable = False
                object.__setattr__(self, name, view)
