"""Linear models fitted by stochastic gradient descent, with their distance from the optimum."""
