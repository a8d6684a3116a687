"""The assignment of rows to folds, and the variances of sampled clusters."""
