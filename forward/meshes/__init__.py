"""Triangle meshes with a bed, zones and boundary tags, and their files."""
