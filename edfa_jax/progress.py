"""How far long work has come. Nothing is printed here: a command watches, and shows it."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

Item = TypeVar("Item")


@dataclass(eq=False)
class Stage:
    """A part of the work. A total of 0 is unknown."""

    title: str
    done: int = 0
    total: int = 0

    def update(self, done: int, total: int) -> None:
        self.done, self.total = done, total

    def __str__(self) -> str:
        count = f": {self.done} of {self.total}" if self.total else f": {self.done}"
        return self.title + (count if self.done or self.total else "")


_stages: ContextVar[list[Stage]] = ContextVar("stages")


@contextmanager
def watching() -> Iterator[list[Stage]]:
    """Yield a list that holds the stages under way, the outermost first."""
    stages: list[Stage] = []
    token = _stages.set(stages)
    try:
        yield stages
    finally:
        _stages.reset(token)


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[int, int], None]]:
    """Name a stage. Yields a function of (done, total)."""
    stages = _stages.get([])
    stages.append(stage := Stage(title))
    try:
        yield stage.update
    finally:
        stages.remove(stage)


def counted(title: str, items: Iterable[Item], total: int = 0) -> Iterator[Item]:
    """The items, as a stage that counts them."""
    with progress_bar(title) as progress:
        for done, item in enumerate(items):
            progress(done, total)
            yield item
