"""The context of a fit, with its covariance, intervals and fit statistics."""
