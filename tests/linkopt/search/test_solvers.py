"""Both solvers, on programs whose optima are known in closed form."""

import numpy as np
import pytest

from linkopt import Equalizer, free_settings, optimize
from linkopt.objectives.base import Goal
from linkopt.search import solvers
from linkopt.search.solvers.program import Linearization, Program

SIZES = [20, solvers.MANY_VARIABLES + 20]


def sharing(weights, budget, goal=Goal.MAX_MIN, lowest=-20.0, equalities=0):
    """Raise the least of x - log(weights), where the sum of exp(x) is at most exp(budget)."""
    size = len(weights)

    def at(x):
        total = np.exp(x).sum()
        jacobians = (np.eye(size), -np.exp(x)[None] / total)
        return Linearization.dense(
            x - np.log(weights), np.array([budget - np.log(total)]), jacobians
        )

    box = (np.full(size, value) for value in (lowest, 20.0, np.sqrt(size)))
    return Program(at, goal, *box, equalities)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("goal", Goal)
def test_a_budget_is_shared_in_proportion_to_the_weights(size, goal):
    weights = np.random.default_rng(size).uniform(1, 5, size)
    program = sharing(weights, np.log(weights.sum()), goal, equalities=int(goal is Goal.MIN_SPREAD))
    solution = solvers.solve(program, np.full(size, 3.0))
    assert solution.converged
    assert solution.feasible
    assert solution.score == pytest.approx(0, abs=program.tolerance_db)
    assert np.median(abs(solution.point - np.log(weights))) < 0.01


@pytest.mark.parametrize("size", SIZES)
def test_limits_in_conflict_have_multipliers_and_their_miss_is_the_least(size):
    solution = solvers.solve(sharing(np.ones(size), np.log(size) - 1, lowest=0.0), np.ones(size))
    assert not solution.feasible
    assert solution.violation == pytest.approx(1, abs=1e-3)
    assert solution.multipliers.limits[0] > 0.9
    assert (solution.gradient < 0).all()


def test_both_solvers_agree_on_a_line_with_equalizers_and_limits(chain, monkeypatch):
    link = chain(2, {"total_dbm": 12}, max_output_dbm=12.5)
    link = link.replace(elements=[*link.elements, Equalizer(), *link.elements])
    link = free_settings(link, "gains", "tilts", "equalizers")
    small, tried = optimize(link), []
    monkeypatch.setattr(solvers, "MANY_VARIABLES", 10)
    large = optimize(link, progress=lambda *_: tried.append(1))
    assert large.converged
    assert len(tried) >= large.iterations > small.iterations
    assert large.summary["min_gsnr_db"] == pytest.approx(small.summary["min_gsnr_db"], abs=0.01)
    assert any("saturation" in text for text in large.binding)
