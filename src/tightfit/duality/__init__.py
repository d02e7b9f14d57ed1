"""Lagrange multipliers, KKT conditions and duals for your own problem."""
