"""Everything that holds a surrogate against the solver: probes, audit and exact correction."""
