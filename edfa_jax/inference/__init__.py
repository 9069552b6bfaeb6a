"""Bayesian least squares, for training, adapting and calibrating. It knows nothing of amplifiers.

A model has coefficients that all members of a population share, and each member may depart from
some of them. `prior` states their scales, `noise` the readings' errors, `posterior` solves the
linearized problem and revises the scales, and `solver` repeats that until the estimate of the
noise converges.
"""
