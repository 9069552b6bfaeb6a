"""Opening a user's files: size limits, text encodings, folders, and names that are not UTF-8."""

import io
import re
from collections.abc import Container
from itertools import filterfalse
from pathlib import Path
from typing import TextIO

from edfa_jax.errors import InputError

MAX_FILE_BYTES = 10**9
"""The default limit, which bounds memory. benchmarks/limits.py reads a table of this size."""
_ODD_BYTES = 0xDC00
"""Python adds this to each byte of a file name that it cannot decode."""
_HIDDEN = (".", "~$")
"""How the names of hidden files begin, and those of the lock files that Excel leaves."""
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
"""The encodings that spreadsheets and instruments save in. The first that fits is taken."""
_SAMPLE_BYTES = 2**22
"""The encoding is detected from a piece this large, which takes several times its size in memory.

A judgment: a larger piece would cost memory, and a smaller one holds fewer telling characters.
"""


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


def as_lines(content: bytes, path: Path) -> TextIO:
    """The lines of a text file in any of the usual encodings, whatever their endings."""
    pieces = (content[at : at + _SAMPLE_BYTES] for at in range(0, len(content), _SAMPLE_BYTES))
    encoding = "utf_8"
    if sample := next(filterfalse(bytes.isascii, pieces), None):
        import charset_normalizer

        if len(sample) == _SAMPLE_BYTES:  # It may end within a character.
            sample = sample.rstrip(bytes(range(128, 256)))
        matches = charset_normalizer.from_bytes(sample, cp_isolation=_ENCODINGS, threshold=10)
        if not matches:
            raise InputError(f"{path}: this is not a text file. Save it as plain text in UTF-8.")
        encoding = min((match.encoding for match in matches), key=_ENCODINGS.index)
    return io.TextIOWrapper(io.BytesIO(content), encoding.replace("_8", "_8_sig"), "replace")


def files_in(folder: Path, suffixes: Container[str]) -> list[Path]:
    """The files below a folder that have one of these suffixes in any case, except hidden ones."""
    return [
        path
        for path in sorted(folder.rglob("*"))
        if path.suffix.lower() in suffixes
        and not any(part.startswith(_HIDDEN) for part in path.relative_to(folder).parts)
        and (path.is_file() or not path.exists())  # A broken link is for its reader to name.
    ]


def spell_name(text: str) -> str:
    """Text in which each byte of a file name that is not UTF-8 is spelt out, as `%E9`."""
    return re.sub("[\udc80-\udcff]", lambda odd: f"%{ord(odd[0]) - _ODD_BYTES:X}", text)


def spelt_path(folder: Path, name: str) -> Path:
    """The path of `name` in a folder, where the name may have bytes spelt out by `spell_name`."""
    odd = re.sub("%([89A-F][0-9A-F])", lambda code: chr(_ODD_BYTES + int(code[1], 16)), name)
    return folder / (odd if odd != name and (folder / odd).exists() else name)
