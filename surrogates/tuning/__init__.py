"""The search for a network's shape and schedule."""
