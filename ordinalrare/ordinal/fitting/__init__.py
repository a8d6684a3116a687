"""Fitting: from arrays and options to a ``FitResult``, without formulas or pandas."""
