"""Fields as a few POD modes, with a regression for their coefficients."""
