"""A result for someone else: as a page, and as a table."""
