"""Optical links as differentiable functions, and the launch powers that suit them.

The public names are listed in `__init__.pyi` and load on first use, so `--help` needs no JAX.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
_NEED_GNPY = ("import_gnpy", "export_gnpy_network")
__all__ = [name for name in __all__ if name not in _NEED_GNPY]  # `import *` must need no extra.
