"""Fitting a link to measurements of the installed line. docs/field-loop.md has the method."""
