"""Bayesian ridge regression, whose two precisions maximise the evidence."""
