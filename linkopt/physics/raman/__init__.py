"""Stimulated Raman scattering: the power profile along a span, with pumps or without."""
