"""Markov kernels, tempering, and the loop that runs them to convergence."""
