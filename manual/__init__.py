"""The code that runs the manual's examples and builds its site."""
