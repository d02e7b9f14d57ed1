"""Growing the trees of a boosted model, on histograms and with several threads."""
