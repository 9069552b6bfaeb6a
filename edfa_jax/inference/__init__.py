"""Bayesian least squares."""
