"""What the networks minimise, written once for NumPy and JAX."""
