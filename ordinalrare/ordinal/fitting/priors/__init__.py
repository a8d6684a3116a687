"""The priors of separated slopes and of smooth terms."""
