"""Runs of a model, in memory or in files."""
