"""The commands that read a table, one in each file."""
