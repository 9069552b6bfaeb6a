"""Results in words and pages."""

Rows = tuple[list[str], list[list[str]]]
"""A header, and the rows under it."""
