"""Neural networks. JAX is imported only to fit an autoencoder."""
