"""The approximations to the integral over random effects."""

from dataclasses import dataclass
from typing import Literal

type IntegrationMethod = Literal["laplace", "quadrature", "ep"]

# For quadrature="auto"; sufficient up to a standard deviation of about 1.
_INITIAL_NODE_COUNT = 9


@dataclass(frozen=True)
class Integration:
    """Laplace's approximation, adaptive Gauss-Hermite quadrature, or expectation propagation.

    ``node_count`` is 1 for Laplace's approximation, and 0 for expectation propagation.
    """

    method: IntegrationMethod
    node_count: int

    @classmethod
    def from_node_count(cls, node_count: int) -> Integration:
        """Return the quadrature with ``node_count`` nodes. One node is Laplace's approximation."""
        return cls("laplace" if node_count == 1 else "quadrature", node_count)

    @classmethod
    def from_option(cls, quadrature: int | str, variance_count: int) -> Integration:
        """Return the first integration for ``quadrature=`` and ``variance_count`` parameters."""
        if quadrature == "auto":
            return cls.from_node_count(_INITIAL_NODE_COUNT if variance_count == 1 else 1)
        return (
            EXPECTATION_PROPAGATION if quadrature == "ep" else cls.from_node_count(int(quadrature))
        )

    @property
    def option(self) -> int | str:
        """The value of ``quadrature=`` that selects this integration method."""
        return "ep" if self.method == "ep" else self.node_count


EXPECTATION_PROPAGATION = Integration("ep", 0)
