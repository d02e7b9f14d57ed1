"""Kernels, and products with a kernel matrix that is never held whole."""
