"""Opening a user's file, within a size limit."""

import io
from pathlib import Path
from typing import TextIO

from edfa_jax.errors import InputError

MAX_FILE_BYTES = 2 * 10**9
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def read_bytes(path: Path, limit: int = MAX_FILE_BYTES) -> bytes:
    """The content of a file that is neither empty nor larger than `limit`."""
    try:
        with path.open("rb") as file:
            content = None if path.stat().st_size > limit else file.read(limit + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    if content is None or len(content) > limit:
        raise InputError(f"{path}: the file is over the limit of {limit // 10**6} MB.")
    if not content or content.isspace():
        raise InputError(f"{path}: the file is empty.")
    return content


def as_utf8(content: bytes, path: Path) -> bytes:
    """Text in any of the usual encodings, as UTF-8 with no byte-order mark."""
    if content.isascii():
        return content
    import charset_normalizer

    matches = charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS, threshold=10)
    match = min(matches, key=lambda found: found.encoding == "cp1252", default=None)
    if match is None:
        raise InputError(f"{path}: this is not a text file. Save it as plain text in UTF-8.")
    return str(match).encode()


def as_lines(content: bytes, path: Path) -> TextIO:
    """The lines of a text file, whatever their endings."""
    return io.TextIOWrapper(io.BytesIO(as_utf8(content, path)), "utf-8")
