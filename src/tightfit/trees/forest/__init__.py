"""Random forests: bootstrap samples, and what the rows left out of them measure."""
