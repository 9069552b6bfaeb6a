"""Optical links as differentiable functions, and the launch powers that suit them.

Build a `Link` from `Channels` and elements such as `Fiber` and `Amplifier`, or `load` a link file.
Then `evaluate` reports what arrives, `optimize` finds the best launch and settings, and `calibrate`
fits the link to readings of the installed line. `Link.propagate` is the pure function for use with
JAX, and `sample_link` draws from the models' uncertainty.

The public names are listed in `__init__.pyi` and load on first use, so `--help` needs no JAX.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
_NEED_GNPY = ("import_gnpy", "export_gnpy_network")
__all__ = [name for name in __all__ if name not in _NEED_GNPY]  # `import *` must need no extra.
