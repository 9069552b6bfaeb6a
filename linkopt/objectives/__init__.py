"""What an optimizer can aim for. Each name is one module here, which holds its `OBJECTIVE`.

The commands read the names for their help, so this file imports nothing.
"""

NAMES = ("flat", "min-gsnr", "capacity", "equal-osnr", "throughput")
