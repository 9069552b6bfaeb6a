"""Find the root of a system of equations by damped Newton steps, and differentiate that root.

The steps need only an approximate inverse of the Jacobian. The derivatives are exact all the same,
in forward and in reverse mode: they come from the implicit function theorem, dx = -(∂r/∂x)⁻¹ ·
(∂r/∂p) · dp for a residual r(p, x), and not from the steps. The power profile of a span with Raman
pumps is solved this way.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

State: TypeAlias = Any
"""The unknowns, as a pytree of arrays."""
Map = Callable[[State], State]
Residual = Callable[[Any, State], State]
"""Takes the parameters and the unknowns. It returns zeros at the root."""
Factor = Callable[[Float[Array, "n n"]], Map]
"""Takes a matrix A, and returns a function that solves A·x = b for x."""
Inverse = Callable[[Any, State, Factor], Map]
"""Returns an approximate inverse of the residual's Jacobian: see `newton_root`."""

_MAX_ITERATIONS = 80
"""When to give up. Chosen to leave room for the many shortened steps that strong pumps need."""
_MAX_STEP = 2.0
"""A step is shortened so that no unknown moves further than this. Chosen for gains in nepers: power
is exponential in them, so a full step from far away would overshoot."""
_TOLERANCES = {"float32": 5e-4, "float64": 1e-9}
"""Iteration stops once a step, or the relative error of a derivative's linear solve, is below this.
Chosen well above the rounding noise of each precision, so that it can be reached."""
_LAST_STEP_REDUCTION = 20.0
"""The factor by which the last step of `_refine`, which goes unchecked, is assumed to reduce the
error. Chosen: a step usually does better."""


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def newton_root(residual: Residual, inverse: Inverse, given: Any, start: State) -> State:
    """Return the state at which `residual(given, state)` is zero, or NaN if none is found.

    Args:
        residual: The equations. Its result has the structure of the state.
        inverse: `inverse(given, state, factor)` returns a linear function that approximates the
            inverse of the residual's Jacobian at that state. Where it has to solve a linear system,
            it gets the solver from `factor(matrix)`.
        given: The parameters of the equations, by which the root can be differentiated.
        start: The first guess.
    """

    def improve(state: State) -> tuple[State, Array]:
        step = inverse(given, state, _lu_solver)(residual(given, state))
        size = _max_norm(step)
        return _add_scaled(state, step, -1 / jnp.maximum(size / _MAX_STEP, 1)), size

    return _iterate(improve, start)


@newton_root.defjvp
def _newton_root_jvp(
    residual: Residual, inverse: Inverse, primals: tuple[Any, State], tangents: tuple[Any, State]
) -> tuple[State, State]:
    """Differentiate the root by the implicit function theorem, which takes one linear solve."""
    given, start = primals
    state = newton_root(residual, inverse, given, start)
    residual_tangent = jax.jvp(lambda given: residual(given, state), (given,), tangents[:1])[1]
    preconditioner = inverse(given, state, _inverse_solver)

    def preconditioner_transposed(error: State) -> State:
        return jax.linear_transpose(preconditioner, state)(error)[0]

    jacobian = jax.linearize(partial(residual, given), state)[1]
    solvers = (partial(_refine, preconditioner), partial(_refine, preconditioner_transposed))
    return state, jax.lax.custom_linear_solve(
        jacobian, jax.tree.map(jnp.negative, residual_tangent), *solvers
    )


def _lu_solver(matrix: Float[Array, "n n"]) -> Map:
    """Return a solver of `matrix @ x = target` that suits a single target.

    The target is factorized along with the matrix, as one more column. That spares a slow loop over
    the pivots.
    """

    def solve(target: Float[Array, " n"]) -> Float[Array, " n"]:
        upper = jax.lax.linalg.lu(jnp.column_stack([matrix, target]))[0]
        return solve_triangular(upper[:, :-1], upper[:, -1])

    return solve


def _inverse_solver(matrix: Float[Array, "n n"]) -> Map:
    """Return a solver of `matrix @ x = target` that suits many targets, by inverting once."""
    return partial(jnp.dot, jnp.linalg.inv(matrix), precision="highest")


def _refine(preconditioner: Map, jacobian: Map, target: State) -> State:
    """Solve `jacobian(x) = target` by iterative refinement, given an approximate inverse."""
    scale = _max_norm(target)
    scale += jnp.finfo(scale.dtype).tiny

    def improve(carry: State) -> tuple[State, Array]:
        found, step, remainder = carry
        remainder = _add_scaled(remainder, jacobian(step), -1)
        step = preconditioner(remainder)
        return (_add_scaled(found, step, 1), step, remainder), _max_norm(
            remainder
        ) / scale / _LAST_STEP_REDUCTION

    first = preconditioner(target)
    return _iterate(improve, (first, first, target))[0]


def _iterate(improve: Callable[[State], tuple[State, Array]], start: State) -> State:
    """Apply `improve` until the error that it reports is within tolerance, or else return NaN."""
    real = jnp.result_type(*jax.tree.leaves(start))
    found, size, _ = jax.lax.while_loop(
        lambda carry: (carry[1] > _TOLERANCES[real.name]) & (carry[2] < _MAX_ITERATIONS),
        lambda carry: (*improve(carry[0]), carry[2] + 1),
        (start, jnp.array(jnp.inf, real), 0),
    )
    return jax.tree.map(lambda x: jnp.where(size <= _TOLERANCES[real.name], x, jnp.nan), found)


def _max_norm(state: State) -> Array:
    """Return the largest magnitude in any array of a state."""
    return jnp.stack([abs(leaf).max() for leaf in jax.tree.leaves(state)]).max()


def _add_scaled(state: State, step: State, factor: Array | float) -> State:
    """Return `state + factor * step`, array by array."""
    return jax.tree.map(lambda old, change: old + factor * change, state, step)
