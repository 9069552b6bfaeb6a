"""Writing files so that no earlier result and no input is lost."""

import json
import os
import secrets
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from edfa_jax.errors import InputError

PathLike = str | os.PathLike[str]


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path to write to. It replaces `path` once the block has succeeded."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise InputError(f"{path}: this is not a plain file. Give the name of a file to write.")
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = target.with_name(f".{target.stem}.{secrets.token_hex(4)}{target.suffix}")
    try:
        yield scratch
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


def write_file(path: PathLike, content: str | bytes) -> None:
    """Write bytes, or text as UTF-8, atomically."""
    with replacing(path) as scratch:
        scratch.write_bytes(content.encode() if isinstance(content, str) else content)


def refuse_overwrite(outputs: Iterable[PathLike], inputs: Iterable[PathLike]) -> None:
    """Raise if one of the files about to be written is one of the files that were read."""
    sources = [source for source in map(Path, inputs) if source.exists()]
    for target in map(Path, outputs):
        if target.exists() and any(target.samefile(source) for source in sources):
            raise InputError(f"{target}: this file is also an input. Choose another output.")


def spreadsheet_text(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{text}" if text.lstrip("'").startswith(tuple("=+-@\t\r")) else text


def plain_text(cell: str) -> str:
    """Undo `spreadsheet_text`."""
    return cell[1:] if cell.startswith("'") and spreadsheet_text(cell[1:]) == cell else cell


def to_json(value: Any, indent: int | None = 2) -> str:
    """Strict JSON. Arrays become lists, and numbers that are not finite become null."""
    return json.dumps(_plain(value), indent=indent, allow_nan=False)


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.dtype.kind == "f":
        return np.where(np.isfinite(value), value.astype(float).round(6), None).tolist()  # type: ignore[call-overload]
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return round(value, 6) if np.isfinite(value) else None
    return value


def write_folder(
    folder: PathLike, contents: Mapping[str, str | bytes], inputs: Iterable[PathLike]
) -> None:
    """Write files that belong together. None replaces an earlier one until all are written."""
    paths = [Path(folder, name) for name in contents]
    refuse_overwrite(paths, inputs)
    with ExitStack() as stack:
        for path, content in zip(paths, contents.values(), strict=True):
            write_file(stack.enter_context(replacing(path)), content)
