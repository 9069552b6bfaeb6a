"""What a line's monitors have read, matched to the channels and elements of its link.

`readings` holds the types that a calibration takes, and `matching.match` makes them.
"""
