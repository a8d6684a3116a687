"""Maximum-likelihood and Firth fits."""
