"""How far long work has come.

Work names each of its tasks with `task` or `counted`. Nothing is printed here: a command watches
the tasks under way and shows them, and a Python caller may pass a `Progress` function.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

Item = TypeVar("Item")

Progress = Callable[[int, int], None]
"""Called with the steps done and the steps in all, which are 0 where that is not known."""


@dataclass(eq=False)
class Task:
    """A part of the work, and how many of its steps are done. A total of 0 is unknown."""

    title: str
    done: int = 0
    total: int = 0
    listener: Progress | None = None

    def update(self, done: int, total: int) -> None:
        """State how far it has come."""
        self.done, self.total = done, total
        if self.listener:
            self.listener(done, total)

    def advance(self) -> None:
        """Count one more step. A total that was only an estimate stays ahead of the count."""
        done = self.done + 1
        self.update(done, self.total and max(self.total, done + 1))

    def __str__(self) -> str:
        count = f": {self.done} of {self.total}" if self.total else f": {self.done}"
        return self.title + (count if self.done or self.total else "")


_tasks: ContextVar[list[Task]] = ContextVar("tasks")


@contextmanager
def watching() -> Iterator[list[Task]]:
    """Yield a list that holds the tasks under way, the outermost first."""
    tasks: list[Task] = []
    token = _tasks.set(tasks)
    try:
        yield tasks
    finally:
        _tasks.reset(token)


@contextmanager
def task(title: str, total: int = 0, listener: Progress | None = None) -> Iterator[Task]:
    """Name a task for as long as the block runs. `listener` hears of each of its updates."""
    tasks = _tasks.get([])
    tasks.append(current := Task(title, total=total, listener=listener))
    try:
        yield current
    finally:
        tasks.remove(current)


def counted(title: str, items: Iterable[Item], total: int = 0) -> Iterator[Item]:
    """The items, as a task that counts them."""
    with task(title) as current:
        for done, item in enumerate(items):
            current.update(done, total)
            yield item
