"""Reading tables, deciding what their columns mean, and encoding them as numbers."""
