"""The files that hold measurements: one module per format."""
