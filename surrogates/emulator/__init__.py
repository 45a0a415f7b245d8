"""A regression of a black box that is sharpest where the data can be fitted."""
