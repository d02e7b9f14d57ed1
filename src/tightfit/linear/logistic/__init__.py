"""Logistic regression: its estimator, and the gradient methods that it offers for study."""
