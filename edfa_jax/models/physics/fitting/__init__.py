"""Fitting the physics model to measurements."""
