"""Evaluating a link: what it delivers, with intervals and warnings."""
