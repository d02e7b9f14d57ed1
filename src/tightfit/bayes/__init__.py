"""Classifiers by Bayes' rule, conjugate posteriors and decisions of least risk."""
