"""Refusing an optimum that a rough model cannot tell from its own errors."""

import numpy as np

from edfa_jax.errors import InputError
from linkopt.search.drawn import drawn_scores
from linkopt.search.problem import Problem
from linkopt.search.solvers.program import Point

_DRAWS = 128
_PERCENTILE = 10


def vouch(problem: Problem, point: Point) -> None:
    """Raise unless the point's gain over the given link is larger than the models' errors.

    Only models with no structure are held to this: a search finds their errors and calls them gain.
    """
    link, given = problem.link, problem.variables.given
    rough = [site for site in link.sites if site.make and not site.make.structured]
    if not rough or np.array_equal(point, given):
        return
    aim = problem.aim(problem.objective, problem.wishes)
    scores = drawn_scores(problem, _DRAWS, (given, point))
    expected = np.array([problem.judge(aim, each).score for each in (given, point)])
    doubts = expected - np.percentile(scores, _PERCENTILE, axis=1)
    gain, doubt = np.diff(expected)[0], doubts.clip(0).sum()
    if gain < doubt:
        raise InputError(
            f"{link.where(rough[0].label)}: on the input shapes that its model was trained on, the "
            f"best launch gains {gain:.2f} dB, but the model's errors come to {doubt:.2f} dB, so "
            "it may be worse than the given one. Train a `physics` or `mlp` model."
        )
