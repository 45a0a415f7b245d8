"""The question: priors, fields, likelihoods, observations, and the posterior density."""
