"""Burgers' equation."""
