"""Row blocks of the training data, reductions over them, and column moments."""
