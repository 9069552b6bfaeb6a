"""What the `edfa` and `linkopt` commands share: exit status, output streams and the JAX cache."""

import gc
import io
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, NoReturn

import platformdirs
from cyclopts import App, CycloptsError, Parameter

from edfa_jax.errors import Error, InputError, InputWarning

JsonFlag = Annotated[
    bool, Parameter(name="--json", negative="", help="Print one JSON object instead of text.")
]
Output = Annotated[Path, Parameter(name=["--output", "-o"])]
OutputFile = Annotated[Path, Parameter(name=["--output", "-o"], help="The file to write.")]
Flag = Annotated[bool, Parameter(negative="")]
OptionalOutput = Annotated[Path | None, Parameter(name=["--output", "-o"])]


def run(app: App, arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. A command may return a status of its own."""
    with warnings.catch_warnings():
        warnings.simplefilter("always", InputWarning)
        warnings.showwarning = lambda message, *_, **__: note(f"warning: {message}")
        try:
            return app(arguments, exit_on_error=False, result_action="return_value") or 0
        except CycloptsError:
            return InputError.exit_status
        except Error as error:
            note(f"error: {error}")
            return error.exit_status
        except BrokenPipeError:
            return 1
        except OSError as error:
            note(
                f"error: {error.filename}: {error.strerror}"
                if error.filename
                else f"error: {error}"
            )
            return InputError.exit_status
        except KeyboardInterrupt:
            note("interrupted")
            return 130


def main(app: App) -> NoReturn:
    """Run a command as the whole process, which may therefore change global settings."""
    folder = platformdirs.user_cache_path("edfa-jax") / "jax"
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(folder))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Imports make many objects and no garbage. Collecting them costs a sixth of a short command.
    gc.set_threshold(100_000)
    status = run(app)
    gc.freeze()
    sys.exit(status)


def note(text: str) -> None:
    """Print to standard error."""
    print(text, file=sys.stderr)


def print_json(value: Any) -> None:
    """Print one strict JSON object."""
    from edfa_jax.files.output import to_json

    print(to_json(value))


def report(json: bool, text: str, /, **fields: object) -> None:
    """Print the text or, with `json`, the fields."""
    if json:
        print_json(fields)
    else:
        print(text)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print aligned columns. Cells are never cut, wrapped or read as markup."""
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(*header, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for column in table.columns[1:]:
        column.justify = "right"
    for row in rows:
        table.add_row(*map(str, row))
    Console(width=10_000, markup=False, emoji=False, highlight=False).print(table)


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[int, int], None]]:
    """Yield a function of (done, total) that moves a bar on standard error."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(title, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
