"""Exchanging links with GNPy, the open-source planning tool for optical networks.

The public calls are in `importing` (a path as a link), `network` (a link's settings as a network),
`spectrum` (its launch alone) and `amplifier` (a learned unit). `files` reads GNPy's files, and
`design` runs GNPy on them. `transceivers` reads the modes of a library.
"""
