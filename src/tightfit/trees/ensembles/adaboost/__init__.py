"""AdaBoost: the bound on its training error, its rounds, and the estimator."""
