"""Keeping a score honest: `signs` looks at the values, and `checks` tries what they suggest."""
