"""Documents and plots of computed records. This package does not fit models or read the data."""
