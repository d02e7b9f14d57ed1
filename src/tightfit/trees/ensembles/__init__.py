"""Bagging and AdaBoost, whose members are our own trees or any other estimator."""
