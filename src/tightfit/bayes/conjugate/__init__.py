"""Posteriors of one variable's distribution, under conjugate priors."""
