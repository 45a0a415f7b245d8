"""Models from the user's own weak forms, in DOLFINx."""
