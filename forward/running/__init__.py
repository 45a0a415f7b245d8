"""Runs of a model: in worker processes or on a cluster, and kept in a store."""
