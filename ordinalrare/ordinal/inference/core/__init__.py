"""The delta method, test statistics, and the records that hold their results."""
