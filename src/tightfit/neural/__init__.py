"""Neural networks. JAX is imported only to fit them; everything else needs NumPy alone."""
