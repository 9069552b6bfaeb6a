"""The public calls, which check their input."""
