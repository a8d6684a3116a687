"""Summaries, reports and plots. They read frozen records, and never fit a model."""
