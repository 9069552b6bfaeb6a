"""Light, and what fibers do to it."""
