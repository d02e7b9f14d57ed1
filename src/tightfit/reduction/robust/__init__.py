"""Robust PCA, by principal component pursuit."""
