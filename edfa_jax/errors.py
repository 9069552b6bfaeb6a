"""Expected failures and diagnostics, shared by both packages."""

import difflib
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple


class Error(Exception):
    """An expected failure. Commands print it without a traceback."""

    exit_status = 1


class InputError(Error, ValueError):
    """Bad input, or limits that cannot be met. The message says where, what and what to do.

    It is a `ValueError`. Commands print it without a traceback, and exit with status 2.
    """

    exit_status = 2


class Diagnostic(NamedTuple):
    """Something that the user should know about a result, although the work goes on.

    Attributes:
        code: A fixed name for its kind, such as "outside_range". Programs match this, not the
            wording.
        message: What was found and what to do about it, in words.
        elements: The link's elements that it concerns, if any, by their numbers from 1.
    """

    code: str
    message: str
    elements: tuple[int, ...] = ()


class InputWarning(UserWarning):
    """A `Diagnostic` as a Python warning. Its text is the message."""

    def __init__(self, message: str, code: str = "") -> None:
        super().__init__(message)
        self.diagnostic = Diagnostic(code, message)


def warn(code: str, message: str) -> None:
    """Issue a diagnostic as an `InputWarning`. A command prints it, and lists it in its JSON."""
    warnings.warn(InputWarning(message, code), stacklevel=3)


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
