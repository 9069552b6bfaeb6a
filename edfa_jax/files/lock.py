"""Keeping a second process out of a folder."""

import errno
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from edfa_jax.errors import InputError

LOCK_FILE = ".edfa-jax.lock"


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold a folder, or refuse if it is held. The system lets go when the process ends."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / LOCK_FILE).open("ab") as file:
        try:
            _lock(file)
        except OSError as error:
            # Any other error means a file system without locks, where the work must still go on.
            if error.errno in (errno.EAGAIN, errno.EACCES):
                raise InputError(
                    f"{folder}: another batch is running in this folder. Wait for it, or choose "
                    "another output."
                ) from None
        yield


def _lock(file: BinaryIO) -> None:
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
