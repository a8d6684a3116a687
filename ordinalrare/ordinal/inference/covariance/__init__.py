"""The covariance of the parameters, and its small-sample corrections."""
