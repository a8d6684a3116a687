"""The selection of the training rows, and their outcome."""
