"""Parsing and evaluation of R-style formulas.

``parsing`` finds a formula's factors, such as ``log(x)``, and builds an ``Expression`` for each.
``translation`` converts R syntax to Python, ``scopes`` binds the caller's names, and
``compilation`` produces code that runs on columns. That code calls the operators and functions in
``functions``, which have R's semantics or raise an error. Only ``formulaic_api`` imports formulaic.
"""
