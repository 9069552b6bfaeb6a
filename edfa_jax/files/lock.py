"""Keeping a second process out of a folder."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import filelock

from edfa_jax.errors import InputError

LOCK_FILE = ".edfa-jax.lock"


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold a folder, or refuse if it is held. The system lets go when the process ends."""
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(filelock.FileLock(folder / LOCK_FILE, timeout=0))
        except filelock.Timeout:
            raise InputError(
                f"{folder}: another batch is running in this folder. Wait for it, or choose "
                "another output."
            ) from None
        except (OSError, NotImplementedError):
            pass  # A file system without locks, where the work must still go on.
        yield
