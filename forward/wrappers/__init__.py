"""Models from solvers that are programs or servers."""
