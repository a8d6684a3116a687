"""The training rows under their formula, in memory or in a Dask DataFrame."""
