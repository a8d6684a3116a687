"""The marginal likelihood of mixed models. ``docs/solver.md`` describes the method."""
