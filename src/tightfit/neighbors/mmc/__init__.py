"""Xing's metric learning from similar and dissimilar pairs."""
