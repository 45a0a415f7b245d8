"""The thermal fin."""
