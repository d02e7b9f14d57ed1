"""Histogram gradient boosting: the rounds, and a grower whose threads share each tree."""
