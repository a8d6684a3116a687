"""Cross-validation of several models on the same folds."""
