"""The compiler's effort follows the work, and never gets in the way of JAX's transformations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from edfa_jax import compilation
from edfa_jax.compilation import SMALL_WORK, Compiled, single_job

X = np.array([0.5, 2.0], np.float32)


def compiles(caplog, call):
    caplog.clear()
    with jax.log_compiles():
        call()
    return "XLA compilation of jit(cubed)" in caplog.text


def cube():
    def cubed(x):
        return (x**3).sum()

    return Compiled(cubed)


@pytest.mark.parametrize("work", [1, np.inf])
def test_a_program_works_under_every_transformation(work):
    program = cube()

    def call(x):
        return program(x, work=work)

    assert call(X) == jax.jit(call)(X) == jax.jit(lambda: call(X))() == 8.125
    pull_back = jax.vjp(call, X)[1]
    for gradient in (jax.grad(call)(X), jax.jit(jax.grad(call))(X), jax.jit(pull_back)(1.0)[0]):
        np.testing.assert_allclose(gradient, 3 * X**2)
    np.testing.assert_allclose(jax.vmap(call)(jnp.diag(X)), X**3)


def test_a_single_job_optimizes_a_program_once_its_work_repays_that(caplog):
    program = cube()
    with single_job():
        found = [compiles(caplog, lambda: program(X, work=6e6)) for _ in range(5)]
    assert found == [True, False, True, False, False]


def test_a_tiered_call_does_so_outside_one_too(caplog):
    program = cube()
    found = [compiles(caplog, lambda: program(X, work=6e6, tiered=True)) for _ in range(5)]
    assert found == [True, False, True, False, False]


def test_otherwise_the_effort_does_not_depend_on_earlier_calls(caplog):
    program = cube()
    found = [compiles(caplog, lambda: program(X, work=SMALL_WORK - 1)) for _ in range(500)]
    assert found == [True] + [False] * 499


def test_an_option_that_xla_does_not_know_is_left_out(monkeypatch):
    options = {"xla_no_such_option": True, "xla_backend_optimization_level": 0}
    monkeypatch.setattr(compilation, "_LOW_EFFORT", options)
    known = compilation._known_options.__wrapped__(False)
    assert known == (
        {"xla_backend_optimization_level": 0} if jax.default_backend() == "cpu" else {}
    )
