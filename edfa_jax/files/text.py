"""Opening a user's file, within a size limit."""

import io
import re
from pathlib import Path
from typing import TextIO

from edfa_jax.errors import InputError

MAX_FILE_BYTES = 10**9
_ODD_BYTES = 0xDC00
"""Python adds this to each byte of a file name that it cannot decode."""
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


def as_lines(content: bytes, path: Path) -> TextIO:
    """The lines of a text file in any of the usual encodings, whatever their endings."""
    encoding = "utf_8"
    if not content.isascii():
        import charset_normalizer

        matches = charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS, threshold=10)
        if not matches:
            raise InputError(f"{path}: this is not a text file. Save it as plain text in UTF-8.")
        encoding = min((match.encoding for match in matches), key=_ENCODINGS.index)
    return io.TextIOWrapper(io.BytesIO(content), encoding.replace("utf_8", "utf_8_sig"))


def spell_name(text: str) -> str:
    """Text in which each byte of a file name that is not UTF-8 is spelt out, as `%E9`."""
    return re.sub("[\udc80-\udcff]", lambda odd: f"%{ord(odd[0]) - _ODD_BYTES:X}", text)


def spelt_path(folder: Path, name: str) -> Path:
    """The file in a folder whose name `spell_name` spells so."""
    odd = re.sub("%([89A-F][0-9A-F])", lambda code: chr(_ODD_BYTES + int(code[1], 16)), name)
    return folder / (odd if odd != name and (folder / odd).exists() else name)
