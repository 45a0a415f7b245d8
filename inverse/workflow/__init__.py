"""From a problem to its posterior: the plan, the search for modes, learning, and the run."""
