"""Training data as arrays: features, ranks, folds and boosted trees."""
