"""Input columns: their dtypes, labels, missing-value codes and roles."""
