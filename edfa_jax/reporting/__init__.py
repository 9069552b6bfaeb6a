"""Results in words and pages."""
