"""Kernel PCA and classical MDS: coordinates from a matrix of inner products."""
