"""One decision tree: the estimators, and the two growers that forests and ensembles share."""
