"""What an optimizer can aim for: pure functions of what is observed.

The commands read the names for their help, so this file imports nothing.
"""

NAMES = ("flat", "min-gsnr", "capacity", "equal-osnr", "throughput")
