"""The likelihood of a continuous outcome. ``docs/solver.md`` describes the method."""
