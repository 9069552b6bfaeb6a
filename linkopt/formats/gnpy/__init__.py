"""GNPy's files: paths as links, and launches, settings and learned units sent back."""
