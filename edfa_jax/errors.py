"""Expected failures and warnings, shared by both packages."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class Error(Exception):
    """An expected failure. Commands print it without a traceback."""

    exit_status = 1


class InputError(Error, ValueError):
    """Bad input or impossible limits. The message says where, what and what to do."""

    exit_status = 2


class InputWarning(UserWarning):
    """The work goes on, but the user should know something about the input."""


@contextmanager
def located(place: str) -> Iterator[None]:
    """Put a place before the message of any `InputError`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}" if place else str(error)) from error.__cause__


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known name nearest to `name`, or else lists them all."""
    names = sorted(known)
    close = difflib.get_close_matches(name.lower(), names, n=1)
    return f"Did you mean `{close[0]}`?" if close else f"Choose from: {', '.join(names)}."


def check_range(name: str, value: float, low: float, high: float) -> None:
    """Raise unless a number that the user gave lies within its limits. NaN does not."""
    if not low <= value <= high:
        raise InputError(f"{name} is {value}. Give a value from {low} to {high}.")
