"""Fitting models to measurements. Nothing here reads, prints or plots."""
