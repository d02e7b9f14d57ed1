"""Friedman's gradient boosting: least-squares trees, with a line search in each leaf."""
