"""The passes over a Dask DataFrame that fit a design."""
