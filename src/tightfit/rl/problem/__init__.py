"""The checkers: a decision process, and proven bounds on its values and policies."""
