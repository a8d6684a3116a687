"""Tests of linear hypotheses, of terms, and of nested models."""
