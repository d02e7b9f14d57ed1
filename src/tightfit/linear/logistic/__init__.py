"""Logistic regression: its estimator, and the standard errors of its summary."""
