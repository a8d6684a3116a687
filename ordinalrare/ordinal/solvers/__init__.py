"""Solvers on arrays, all of which stop on the same optimality residual.

Each solves a batch of problems at once. An array of points has shape (problems, parameters).
"""
