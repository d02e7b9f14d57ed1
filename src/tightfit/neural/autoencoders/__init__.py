"""Plain, variational and vector-quantised autoencoders."""
