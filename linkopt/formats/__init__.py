"""The files that hold links and results: one module per format."""
