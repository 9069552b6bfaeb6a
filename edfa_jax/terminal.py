"""What the `edfa` and `linkopt` commands share: exit status, output streams and progress."""

import gc
import io
import os
import re
import sys
import threading
import time
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from pathlib import Path
from typing import Annotated, Any, NoReturn, TextIO

from cyclopts import App, CycloptsError, Parameter

from edfa_jax.compilation import single_job
from edfa_jax.errors import Diagnostic, Error, InputError, InputWarning
from edfa_jax.files import compile_cache, guard, streams
from edfa_jax.files.text import spell_name
from edfa_jax.progress import Task, watching
from edfa_jax.threads import INTERRUPTED

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x80-\x9f\u202a-\u202e\u2066-\u2069]")
"""Control characters other than tab and newline, and the marks that reverse text's direction."""
_FIRST_LINE_S, _NEXT_LINE_S = 2.5, 15.0
"""When progress goes to a log: the first wait, and the longest that the waits double up to.

Both are judgments: a quick command stays silent, and a long one does not flood the log.
"""
_FIRST_BAR_S, _REDRAW_S = 1.0, 0.1
"""When the bar appears on a terminal, and how often it is redrawn. Both are judgments."""

JsonFlag = Annotated[
    bool, Parameter(name="--json", negative="", help="Print one JSON object instead of text.")
]
Output = Annotated[Path, Parameter(name=["--output", "-o"])]
OutputFile = Annotated[Path, Parameter(name=["--output", "-o"], help="The file to write.")]
Flag = Annotated[bool, Parameter(negative="")]
OptionalOutput = Annotated[Path | None, Parameter(name=["--output", "-o"])]

_diagnostics: list[Diagnostic] = []
"""The warnings of the command that is running."""


def run(app: App, arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. A command may return a status of its own."""
    _diagnostics.clear()
    with warnings.catch_warnings():
        warnings.simplefilter("always", InputWarning)
        warnings.showwarning = lambda warning, *_, **__: _show_warning(warning)
        compile_cache.heal_cache()
        try:
            return _dispatch(app, sys.argv[1:] if arguments is None else list(arguments))
        except (CycloptsError, Error) as error:
            note(f"error: {error}")
            return getattr(error, "exit_status", InputError.exit_status)
        except BrokenPipeError:
            _silence(sys.stdout)
            return 0
        except OSError as error:
            cause = f"{error.filename}: {error.strerror}" if error.filename else error
            note(f"error: {cause}")
            return InputError.exit_status
        except KeyboardInterrupt:
            note("interrupted")
            return INTERRUPTED


def _show_warning(warning: Warning | str) -> None:
    """Show a Python warning as a diagnostic. One from another library gets the code `library`."""
    show_diagnostics([getattr(warning, "diagnostic", Diagnostic("library", str(warning)))])


def show_diagnostics(diagnostics: Iterable[Diagnostic]) -> None:
    """Print each diagnostic as a warning, and keep it for the JSON. Repeats are shown once."""
    for diagnostic in diagnostics:
        if diagnostic not in _diagnostics:
            _diagnostics.append(diagnostic)
            note(f"warning: {diagnostic.message}")


def _dispatch(app: App, arguments: list[str]) -> int:
    """Parse the arguments and run their command, with its `output` guarded.

    What the command prints is held back until it has finished, so that a closed pipe cannot stop it
    from writing its files.
    """
    function, bound, _ = app.parse_args(arguments, exit_on_error=False, print_error=False)
    if function.__module__.startswith("cyclopts"):  # Help, or the version.
        return function(*bound.args, **bound.kwargs) or 0
    command = " ".join([app.name[0], *app.parse_commands(arguments)[0]])
    if bound.arguments.get("output") == Path("-"):
        bound.arguments["output"] = Path("/dev/stdout")
    given = dict(bound.arguments)
    output = given.pop("output", None)
    piped = output is not None and streams.is_standard_output(output)
    if piped and given.get("json"):
        raise InputError(
            f"--json and -o {output} would both write to standard output. Leave out --json, or "
            "give a file as the output."
        )
    inputs = _possible_paths(given.values())
    with (
        _showing_progress(),
        guard.guarding(command, output, inputs),
        redirect_stdout(io.StringIO()) as printed,
    ):
        status = function(*bound.args, **bound.kwargs) or 0
    _emit(printed.getvalue(), sys.stderr if piped else sys.stdout)
    return status


def _possible_paths(arguments: Iterable[object]) -> list[Path | str]:
    """Every path or text among a command's arguments. Any of them may name an input file."""
    paths: list[Path | str] = []
    for argument in arguments:
        values = argument if isinstance(argument, list | tuple) else [argument]
        paths += [value for value in values if isinstance(value, Path | str)]
    return paths


def _emit(text: str, stream: TextIO) -> None:
    """Write text. A reader that has left, as `head` does, is no failure."""
    try:
        print(printable(text), end="", file=stream, flush=True)
    except OSError as error:
        _silence(stream)
        if stream is sys.stdout and not isinstance(error, BrokenPipeError):
            raise Error(f"cannot write to standard output: {error.strerror}.") from None


def _silence(stream: TextIO) -> None:
    """Redirect a broken stream to the null device, or Python would report it again as it exits."""
    with suppress(OSError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def printable(text: str) -> str:
    """Text with its control characters spelt out, so that a file cannot drive the terminal."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], spell_name(text))


def main(app: App) -> NoReturn:
    """Run a command as the whole process, which may therefore change global settings."""
    compile_cache.use_cache()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Imports make many objects and no garbage. Collecting them costs a sixth of a short command.
    gc.set_threshold(1_000_000)
    gc.callbacks.append(lambda *_: gc.set_threshold(100_000))
    with single_job():
        status = run(app)
    gc.freeze()
    sys.exit(status)


def note(text: str) -> None:
    """Print to standard error."""
    _emit(f"{text}\n", sys.stderr)


def print_json(fields: dict[str, Any], *, diagnostics: bool = True) -> None:
    """Print one strict JSON object. With `diagnostics`, it lists all that the command warned of."""
    from edfa_jax.files.output import to_json

    listed = {"diagnostics": [diagnostic._asdict() for diagnostic in _diagnostics]}
    print(to_json(fields | listed if diagnostics else fields))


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

    table = Table(*map(printable, header), box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for column in table.columns[1:]:
        column.justify = "right"
    for row in rows:
        table.add_row(*(printable(str(cell)) for cell in row))
    plain = Console(width=10_000, markup=False, emoji=False, highlight=False, color_system=None)
    plain.print(table)


@contextmanager
def _showing_progress() -> Iterator[None]:
    """Show the tasks of the work on standard error, unless it is soon done."""
    finished = threading.Event()
    target = _draw_progress_bar if sys.stderr.isatty() else _log_progress
    if sys.stderr is not sys.__stderr__:  # A caller that captures it wants the messages alone.
        finished.set()
    with watching() as tasks:
        show = threading.Thread(target=target, args=(tasks, finished), daemon=True)
        show.start()
        try:
            yield
        finally:
            finished.set()
            show.join()


def _under_way(tasks: list[Task]) -> list[Task]:
    """A snapshot of the running tasks, or a stand-in if the work has named none."""
    return tasks.copy() or [Task("Working")]


def _log_progress(tasks: list[Task], finished: threading.Event) -> None:
    """Print the tasks under way as a line now and then, until `finished` is set."""
    start_s, wait_s = time.monotonic(), _FIRST_LINE_S
    while not finished.wait(wait_s):
        note(f"{'; '.join(map(str, _under_way(tasks)))} ({time.monotonic() - start_s:.0f} s)")
        wait_s = min(2 * wait_s, _NEXT_LINE_S)


def _draw_progress_bar(tasks: list[Task], finished: threading.Event) -> None:
    """Keep a progress bar of the outermost task on the terminal, until `finished` is set."""
    if finished.wait(_FIRST_BAR_S):
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TimeElapsedColumn, TimeRemainingColumn

    columns = ("{task.description}", BarColumn(), TimeElapsedColumn(), TimeRemainingColumn())
    with Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
    ) as bar:
        while not finished.is_set():
            title = _under_way(tasks)[0].title
            task = bar.add_task(title, total=None)
            while not finished.wait(_REDRAW_S) and (now := _under_way(tasks))[0].title == title:
                text = "; ".join(map(str, now))
                bar.update(
                    task, description=text, completed=now[0].done, total=now[0].total or None
                )
            bar.remove_task(task)
