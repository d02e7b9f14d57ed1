"""The discriminants' checker: the covariance that they use, and the equations that they meet."""
