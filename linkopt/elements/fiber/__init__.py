"""Fibers: their keys, the spans that they join into, and the effects along those."""
