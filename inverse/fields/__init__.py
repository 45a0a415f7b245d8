"""Whole fields as unknowns."""
