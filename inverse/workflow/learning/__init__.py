"""Active learning: how `sample` makes a surrogate good enough, and where it solves for that."""
