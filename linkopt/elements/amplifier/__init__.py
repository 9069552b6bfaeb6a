"""Amplifiers, ideal and learned: their keys, their gain and noise, and their limits."""
