"""The effects of ``s()`` factors that are stored as codes. ``docs/solver.md`` has the method."""
