"""The posterior's modes: local optimisation from many starts, and the rule for stopping."""
