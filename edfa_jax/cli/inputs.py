"""Reading what the `edfa` commands are given."""

from pathlib import Path
from typing import TYPE_CHECKING

from edfa_jax import terminal

if TYPE_CHECKING:
    from edfa_jax.data.measurements import Measurements


def read(files: list[Path], *, outputs: bool = True) -> "Measurements":
    """The records in files and folders, with progress shown."""
    with terminal.progress_bar("Records read") as progress:
        from edfa_jax.formats.reading import read_measurements

        return read_measurements(files, outputs=outputs, progress=progress)
