"""The folder in which the commands keep what JAX has compiled."""

import glob
import os
import re
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import platformdirs

MAX_CACHE_BYTES = 100 * 10**6
"""Room for several hundred programs.

A judgment: JAX looks at every entry whenever it adds one, so a larger cache slows each compile.
"""

_FOLDER_VARIABLE = "JAX_COMPILATION_CACHE_DIR"
_CACHE_WARNING = r"Error (reading|writing) persistent compilation cache entry for '([^']*)'"


def use_cache() -> None:
    """Turn the cache on for this process and its children. JAX must not have been imported.

    A folder that the user names may hold other programs' entries, so its bound is the user's too.
    """
    if _FOLDER_VARIABLE not in os.environ:
        os.environ[_FOLDER_VARIABLE] = str(platformdirs.user_cache_path("edfa-jax") / "jax")
        os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(MAX_CACHE_BYTES))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


def heal_cache() -> None:
    """From now on, mend the cache where JAX warns that it cannot use it, and say nothing.

    JAX never mends it by itself, so one entry that a kill or a full disk cut short would slow
    every later run.
    """
    show = warnings.showwarning

    def heal_or_show(message: Warning | str, *details: Any, **more: Any) -> None:
        trouble = re.match(_CACHE_WARNING, str(message))
        if not trouble:
            show(message, *details, **more)
        elif folder := os.environ.get(_FOLDER_VARIABLE):
            with suppress(OSError):
                if "-atime" in str(message):
                    _add_access_times(Path(folder))
                else:
                    _delete_entries(Path(folder), program=trouble[2])

    warnings.filterwarnings("always", _CACHE_WARNING)
    warnings.showwarning = heal_or_show


def _add_access_times(folder: Path) -> None:
    """Give every cache entry the file in which JAX keeps its time of last use.

    A bounded cache stores nothing while any entry lacks one, and entries that were stored without a
    bound have none. An empty file counts as the oldest.
    """
    for entry in folder.glob("*-cache"):
        entry.with_name(f"{entry.name.removesuffix('-cache')}-atime").touch()


def _delete_entries(folder: Path, program: str) -> None:
    """Delete a program's damaged cache entries, so that JAX stores it anew."""
    for suffix in ("cache", "atime"):
        for entry in folder.glob(f"{glob.escape(program)}-*-{suffix}"):
            entry.unlink(missing_ok=True)
