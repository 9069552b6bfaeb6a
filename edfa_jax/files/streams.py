"""Outputs that are written to and never replaced: /dev/stdout, /dev/null and pipes."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from edfa_jax.errors import InputError

PathLike = str | os.PathLike[str]
_STANDARD_STREAMS = {"/dev/stdout": 1, "/dev/stderr": 2}
_DESCRIPTOR = re.compile(r"/(?:dev|proc/self)/fd/(\d{1,9})")


def is_stream(path: PathLike) -> bool:
    """Whether a path names a device, a pipe, or a file descriptor wherever that leads."""
    if _descriptor(path) is not None:
        return True
    with suppress(OSError):
        return Path(path).is_char_device() or Path(path).is_fifo()
    return False


def is_standard_output(path: PathLike) -> bool:
    """Whether a path is one of the names of standard output."""
    return _descriptor(path) == _STANDARD_STREAMS["/dev/stdout"]


@contextmanager
def sending(path: PathLike) -> Iterator[Path]:
    """Write to a stream, so that a failure before the end sends nothing.

    Args:
        path: The stream.

    Yields:
        A scratch path to write to. Its content is sent once the block has succeeded.

    Raises:
        InputError: If the stream cannot be written.
        BrokenPipeError: If its reader has left.
    """
    descriptor = _descriptor(path)
    try:
        with tempfile.TemporaryDirectory() as folder:
            yield (scratch := Path(folder, "output"))
            # Opening /dev/stdout anew would lose the position in a file that the shell opened.
            target = path if descriptor is None else os.dup(descriptor)
            with scratch.open("rb") as content, open(target, "wb") as stream:  # noqa: PTH123
                shutil.copyfileobj(content, stream)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"{path}: cannot write here: {error.strerror or error}.") from None


def _descriptor(path: PathLike) -> int | None:
    """The number of the open file that a name such as /dev/stdout or /dev/fd/3 stands for."""
    name = Path(path).as_posix()
    numbered = _DESCRIPTOR.fullmatch(name)
    return int(numbered[1]) if numbered else _STANDARD_STREAMS.get(name)
