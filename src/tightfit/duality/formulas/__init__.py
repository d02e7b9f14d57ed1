"""Formulas: reading and printing them, their values and derivatives, and exact algebra on them."""
