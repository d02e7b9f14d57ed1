"""The checker of least squares, ridge regression, the lasso and the elastic net."""
