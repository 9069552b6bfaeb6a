"""The root of a residual by approximate Newton steps, with exact derivatives in both modes."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

State: TypeAlias = Any
"""A pytree of arrays."""
Map = Callable[[State], State]
Residual = Callable[[Any, State], State]
Factor = Callable[[Float[Array, "n n"]], Map]
Inverse = Callable[[Any, State, Factor], Map]

_MOST_STEPS = 80
_LARGEST_STEP = 2.0
_TOLERANCES = {"float32": 5e-4, "float64": 1e-9}
"""Of the state's last step, and of the share of a derivative that is left unexplained."""
_LAST_GAIN = 20.0
"""A derivative's last step goes unchecked. It usually cuts what is left by more than this."""


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def newton_root(residual: Residual, inverse: Inverse, given: Any, start: State) -> State:
    """The state at which `residual(given, state)` is zero, or NaN if the steps do not settle.

    `inverse(given, state, factor)` is a linear map that nearly undoes the residual's derivative
    there. It may solve equations with a matrix through `factor(matrix)`.
    """

    def improve(state: State) -> tuple[State, Array]:
        step = inverse(given, state, _solver_for_once)(residual(given, state))
        size = _largest(step)
        return _moved(state, step, -1 / jnp.maximum(size / _LARGEST_STEP, 1)), size

    return _repeat(improve, start)


@newton_root.defjvp
def _newton_root_jvp(
    residual: Residual, inverse: Inverse, primals: tuple[Any, State], tangents: tuple[Any, State]
) -> tuple[State, State]:
    given, start = primals
    state = newton_root(residual, inverse, given, start)
    pushed = jax.jvp(lambda given: residual(given, state), (given,), tangents[:1])[1]
    nearly = inverse(given, state, _solver_for_many)

    def nearly_transposed(error: State) -> State:
        return jax.linear_transpose(nearly, state)(error)[0]

    slope = jax.linearize(partial(residual, given), state)[1]
    solvers = (partial(_refine, nearly), partial(_refine, nearly_transposed))
    return state, jax.lax.custom_linear_solve(slope, jax.tree.map(jnp.negative, pushed), *solvers)


def _solver_for_once(matrix: Float[Array, "n n"]) -> Map:
    """Eliminating in the target as one more column spares a slow loop over the pivots."""

    def solve(target: Float[Array, " n"]) -> Float[Array, " n"]:
        upper = jax.lax.linalg.lu(jnp.column_stack([matrix, target]))[0]
        return solve_triangular(upper[:, :-1], upper[:, -1])

    return solve


def _solver_for_many(matrix: Float[Array, "n n"]) -> Map:
    return partial(jnp.dot, jnp.linalg.inv(matrix), precision="highest")


def _refine(nearly: Map, slope: Map, target: State) -> State:
    """Solve a linear equation, given a map that nearly does."""
    scale = _largest(target)
    scale += jnp.finfo(scale.dtype).tiny

    def improve(carry: State) -> tuple[State, Array]:
        found, step, left = carry
        left = _moved(left, slope(step), -1)
        step = nearly(left)
        return (_moved(found, step, 1), step, left), _largest(left) / scale / _LAST_GAIN

    first = nearly(target)
    return _repeat(improve, (first, first, target))[0]


def _repeat(improve: Callable[[State], tuple[State, Array]], start: State) -> State:
    real = jnp.result_type(*jax.tree.leaves(start))
    found, size, _ = jax.lax.while_loop(
        lambda carry: (carry[1] > _TOLERANCES[real.name]) & (carry[2] < _MOST_STEPS),
        lambda carry: (*improve(carry[0]), carry[2] + 1),
        (start, jnp.array(jnp.inf, real), 0),
    )
    return jax.tree.map(lambda x: jnp.where(size <= _TOLERANCES[real.name], x, jnp.nan), found)


def _largest(state: State) -> Array:
    return jnp.stack([abs(leaf).max() for leaf in jax.tree.leaves(state)]).max()


def _moved(state: State, step: State, factor: Array | float) -> State:
    return jax.tree.map(lambda old, change: old + factor * change, state, step)
