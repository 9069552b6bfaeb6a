"""The search for the best launch and settings."""
