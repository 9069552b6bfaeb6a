"""Opening users' files, and writing files safely.

`text` opens input. `output` writes files, `guard` decides which may be replaced, and `record`
remembers which command wrote each one. `streams` writes to pipes and standard output.
"""
