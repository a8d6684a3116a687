"""The negative log-likelihood and its derivatives, its constraints, and the fitted model."""
