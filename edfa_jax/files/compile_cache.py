"""The folder in which the commands keep what JAX has compiled."""

import glob
import os
import re
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import platformdirs

_FOLDER_VARIABLE = "JAX_COMPILATION_CACHE_DIR"
_TROUBLE = r"Error (reading|writing) persistent compilation cache entry for '([^']*)'"


def use_cache() -> None:
    """Turn the cache on for this process and its children. JAX must not have been imported."""
    os.environ.setdefault(_FOLDER_VARIABLE, str(platformdirs.user_cache_path("edfa-jax") / "jax"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


def heal_cache() -> None:
    """From now on, delete an entry that JAX warns it cannot read or write, and say nothing.

    JAX then compiles the program and stores it anew. It never replaces an entry by itself, so one
    that a kill or a full disk cut short would slow every later run.
    """
    show = warnings.showwarning

    def heal_or_show(message: Warning | str, *details: Any, **more: Any) -> None:
        trouble = re.match(_TROUBLE, str(message))
        if not trouble:
            show(message, *details, **more)
        elif folder := os.environ.get(_FOLDER_VARIABLE):
            with suppress(OSError):
                for entry in Path(folder).glob(f"{glob.escape(trouble[2])}-*-cache"):
                    entry.unlink(missing_ok=True)

    warnings.filterwarnings("always", _TROUBLE)
    warnings.showwarning = heal_or_show
