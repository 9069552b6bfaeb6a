import pytest

import edfa_jax
from tests.edfa_jax import toy


@pytest.fixture(scope="session")
def fleet():
    """A physics model of three toy units, in both control modes."""
    return edfa_jax.train(toy.measure(90, units=("a", "b", "c"), power_share=0.3))


@pytest.fixture(scope="session")
def paper():
    return edfa_jax.train(toy.measure(400), architecture="paper")


@pytest.fixture(scope="session")
def mlp():
    return edfa_jax.train(
        toy.measure(90, units=("a", "b", "c"), power_share=0.3), architecture="mlp", steps=1000
    )
