"""The regularization path, and the selection of ``lam`` on it."""
