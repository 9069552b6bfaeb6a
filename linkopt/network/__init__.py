"""Networks: lines that are ordinary links, and lightpaths that share them.

A ROADM sets each slot's power, so a line depends on the lines before it only through the noise that
they pass on, and where a lightpath arrives too weak to reach its target. So all lines are run side
by side (`lines`), and their noise is then gathered along each route (`model`).
"""
