"""Implementations of the R functions and operators that a formula can call."""
