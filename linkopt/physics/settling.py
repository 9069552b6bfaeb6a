"""The root of a residual by approximate Newton steps, with exact derivatives in both modes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

State = Float[Array, "*state"]
Map = Callable[[State], State]
Residual = Callable[[Any, State], State]
Factor = Callable[[Float[Array, "n n"]], Callable[[Float[Array, " n"]], Float[Array, " n"]]]
Inverse = Callable[[Any, State, Factor], Map]

MOST_STEPS = 80
LARGEST_STEP = 2.0
TOLERANCES = {"float32": 5e-4, "float64": 1e-9}
"""Of the last step: absolute for the state, and relative for its derivatives."""


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def settle(residual: Residual, inverse: Inverse, given: Any, start: State) -> State:
    """The state at which `residual(given, state)` is zero, or NaN if the steps do not settle.

    `inverse(given, state, factor)` is a linear map that nearly undoes the residual's derivative
    there. It may solve equations with a matrix through `factor(matrix)`.
    """

    def improve(state: State) -> tuple[State, Array]:
        step = inverse(given, state, _solver_for_once)(residual(given, state))
        size = abs(step).max()
        return state - step / jnp.maximum(size / LARGEST_STEP, 1), size

    return _repeat(improve, start)


@settle.defjvp
def _settle_jvp(
    residual: Residual, inverse: Inverse, primals: tuple[Any, State], tangents: tuple[Any, State]
) -> tuple[State, State]:
    given, start = primals
    state = settle(residual, inverse, given, start)
    pushed = jax.jvp(lambda given: residual(given, state), (given,), tangents[:1])[1]
    nearly = inverse(given, state, _solver_for_many)

    def nearly_transposed(error: State) -> State:
        return jax.linear_transpose(nearly, state)(error)[0]

    slope = jax.linearize(partial(residual, given), state)[1]
    solvers = (partial(_refine, nearly), partial(_refine, nearly_transposed))
    return state, jax.lax.custom_linear_solve(slope, -pushed, *solvers)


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

    def improve(state: State) -> tuple[State, Array]:
        step = nearly(target - slope(state))
        state = state + step
        return state, abs(step).max() / (abs(state).max() + jnp.finfo(state.dtype).tiny)

    return _repeat(improve, nearly(target))


def _repeat(improve: Callable[[State], tuple[State, Array]], state: State) -> State:
    tolerance = TOLERANCES[state.dtype.name]
    state, size, _ = jax.lax.while_loop(
        lambda carry: (carry[1] > tolerance) & (carry[2] < MOST_STEPS),
        lambda carry: (*improve(carry[0]), carry[2] + 1),
        (state, jnp.array(jnp.inf, state.dtype), 0),
    )
    return jnp.where(size <= tolerance, state, jnp.nan)
