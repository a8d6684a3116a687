"""Links, families and threshold structures: the model of a single row."""
