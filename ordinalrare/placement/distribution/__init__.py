"""The predictive distribution of a case, given its score."""
