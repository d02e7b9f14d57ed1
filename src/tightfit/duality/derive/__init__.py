"""Symbolic derivations: the KKT cases, conjugates, and the Lagrange, Wolfe and Fenchel duals."""
