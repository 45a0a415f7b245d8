"""The shallow-water equations on triangles."""
