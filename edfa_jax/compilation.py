"""`jax.jit` with the compiler's effort matched to the work ahead.

On a CPU, a program that XLA has not optimized compiles in a third of the time, and runs up to five
times slower. Most jobs end before optimizing would have paid. So each call says how much work it
is, and that decides the effort. No clock is read, so a script gives the same numbers on every run.

The options are given to each program, and no global setting of JAX is changed.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from math import inf
from typing import Any

SMALL_WORK = 20_000
"""A call of less work than this is never worth optimizing: it takes a few milliseconds at most.

The unit of work is one channel sent through one span, which unoptimized code does in about 0.4 µs.
"""
_WORK_THAT_REPAYS = 15_000_000
"""Optimizing a program takes about as long as it saves on this much work."""

_FULL_EFFORT: dict[str, Any] = {"xla_backend_optimization_level": 1}
"""XLA's higher levels take up to twice as long, and their code is no faster on our programs."""
_LOW_EFFORT: dict[str, Any] = {
    "xla_backend_optimization_level": 0,
    "xla_cpu_parallel_codegen_split_count": 1,
    "xla_cpu_use_fusion_emitters": False,  # The older code generator takes half the time.
}

_single_job = ContextVar("single_job", default=False)


@contextmanager
def single_job() -> Iterator[None]:
    """Within this context, programs are not expected to be used again by later jobs.

    A command is such a job. Each program then starts unoptimized, and is optimized once it has done
    enough work to repay that.
    """
    token = _single_job.set(True)
    try:
        yield
    finally:
        _single_job.reset(token)


class Compiled:
    """A pure function that is compiled when it is called, as under `jax.jit`.

    Args:
        function: The function.
        **keywords: Those of `jax.jit`.
    """

    def __init__(self, function: Callable[..., Any], **keywords: Any) -> None:
        import jax  # The commands import this module before they set up JAX.

        self._jit = cache(lambda **options: jax.jit(function, **keywords, compiler_options=options))
        self._is_traced = lambda tree: any(
            isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree)
        )
        self._work_done = 0.0

    def __call__(
        self, *arguments: Any, work: float = inf, tiered: bool = False, long: bool = False
    ) -> Any:
        """Call the function.

        Args:
            *arguments: Its arguments.
            work: How much work this call is, as for `SMALL_WORK`. Without it, the program is
                optimized.
            tiered: Whether the program starts unoptimized even outside a `single_job`. Optimized
                code rounds otherwise, so a repeated call may then differ in its last digits.
            long: Whether the program is many small steps, as a gradient in reverse mode is. The
                older code generator optimizes those in half the time, and its code is as fast.
        """
        if not self._is_traced(arguments):
            optimize = work >= SMALL_WORK
            if _single_job.get() or (tiered and optimize):
                self._work_done += work
                optimize = self._work_done >= _WORK_THAT_REPAYS
            # JAX refuses options within a caller's own `jit`, even where no argument is traced.
            with suppress(ValueError):
                return self._jit(**_known_options(optimize, long))(*arguments)
        return self._jit()(*arguments)


def compiler_options(*, optimize: bool = False) -> dict[str, Any]:
    """Options for your own `jax.jit`, with which it compiles sooner on a CPU.

    Args:
        optimize: Whether XLA is to optimize the code. That takes three times as long, and the code
            then runs up to five times as fast.

    Returns:
        The value for `compiler_options`. JAX takes it only on the outermost `jit`.

    Example:
        >>> import jax
        >>> slope = jax.jit(jax.grad(lambda x: x**2), compiler_options=compiler_options())
        >>> float(slope(3.0))
        6.0
    """
    return dict(_known_options(optimize))


@cache
def _known_options(optimize: bool, long: bool = False) -> dict[str, Any]:
    """The options for an effort, without those that this release of XLA does not know."""
    import jax

    if jax.default_backend() != "cpu":
        return {}
    nothing, known = jax.jit(lambda: None).lower(), {}
    full = _LOW_EFFORT | _FULL_EFFORT if long else _FULL_EFFORT
    for name, value in (full if optimize else _LOW_EFFORT).items():
        with suppress(jax.errors.JaxRuntimeError):
            nothing.compile({name: value})
            known[name] = value
    return known
