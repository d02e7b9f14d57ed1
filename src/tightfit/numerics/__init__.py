"""Numerical building blocks that more than one family needs."""
