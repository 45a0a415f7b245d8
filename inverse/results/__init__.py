"""What is made of the draws: the result, its diagnostics, the report, propagation and maps."""
