"""Value and policy iteration, with and without a discount."""
