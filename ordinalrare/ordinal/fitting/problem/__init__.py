"""Options and data, prepared as a problem for the solvers."""
