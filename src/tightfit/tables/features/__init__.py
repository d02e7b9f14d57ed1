"""How the columns that have been read become features."""
