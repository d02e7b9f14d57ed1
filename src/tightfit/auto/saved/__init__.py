"""A model after its fit: predictions with their intervals, and its score on new rows."""
