"""Long calls open their own task, and tell a caller's function how far they have come."""

import pytest

import edfa_jax
from edfa_jax.progress import watching
from tests.edfa_jax import toy

DATA = toy.measure(8, grid_thz=toy.GRID_THZ[::6])


@pytest.mark.filterwarnings("ignore::edfa_jax.errors.InputWarning")
@pytest.mark.parametrize(
    ("title", "call"),
    [
        ("Training", lambda **own: edfa_jax.train(DATA, **own)),
        ("Training", lambda **own: edfa_jax.train(DATA, architecture="paper", **own)),
        ("Training", lambda **own: edfa_jax.compare(DATA, architectures=["physics"], **own)),
        ("Learning curve", lambda **own: edfa_jax.learning_curve(DATA, **own)),
        ("Simulating", lambda **own: edfa_jax.simulate(edfa_jax.Bench(2, channels=4), 2, **own)),
    ],
)
def test_progress_rises_within_its_total_under_the_calls_own_task(title, call):
    heard = []
    with watching() as tasks:
        call(progress=lambda done, total: heard.append((done, total, tasks[0].title)))
    assert not tasks
    assert heard == sorted(heard)
    assert heard[-1][0] > 0
    assert all(done <= total and shown == title for done, total, shown in heard)
