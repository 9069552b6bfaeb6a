"""What a line's monitors have read, matched to the channels and elements of its link.

`readings` holds the types that a calibration takes, and `reading.read_telemetry` makes them. Wide
tables become `tracks` in `matching`. Long tables and OpenConfig become `counters`, which `places`
and `sweeps` turn into tracks too. `signal_loss`, `error_ratios` and `launches` then act on both.
"""
