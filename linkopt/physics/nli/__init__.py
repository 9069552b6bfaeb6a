"""Nonlinear interference (NLI): within each span, and over the whole line."""
