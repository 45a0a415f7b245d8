"""Questions about a problem: what matters, where to measure, and whether the pipeline is right."""
