"""The report on a comparison: one HTML page that needs no other file."""
