"""Least squares and ridge regression, with the checker that the lasso shares."""
