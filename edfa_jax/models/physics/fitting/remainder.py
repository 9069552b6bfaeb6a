"""Training the MLP remainder on what the physics terms left, one small network per fold."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from edfa_jax.models import descent
from edfa_jax.models.physics.remainder import MEMBERS, WIDTH, Remainder, merge, remainder_db

ROUNDS, STEPS, BATCH = 15, 100, 64
"""Training takes this many rounds of this many steps, on batches of this size. Judgments: the best
round on held-out records is kept, so more rounds would cost only time."""


class RemainderExamples(NamedTuple):
    """What the remainder learns from, with a row per record.

    Attributes:
        summary: The network's input.
        residual_db: What the terms leave under the fit without each fold, (records, folds,
            channels).
        weight: Each reading's precision, and 0 where there is none.
        dynamic_tilt: That of the loop's steady state.
        feedback: That of the loop's steady state.
    """

    summary: Any
    residual_db: Any
    weight: Any
    dynamic_tilt: Any
    feedback: Any


def fit_remainder(
    examples: RemainderExamples,
    fold: np.ndarray,
    on_grid: np.ndarray,
    least_improvement: float,
    seed: int,
) -> tuple[Any | None, np.ndarray]:
    """Train one network without each fold, and merge them.

    Returns:
        The merged network's weights, and the correction to each reading by the network that did not
        learn from it. Unless they cut the held-out loss by the share `least_improvement`, these are
        None and zeros.
    """
    # Records of no weight fill the arrays up, so that fits of similar size share one program.
    filled = jax.tree.map(descent.padded, examples)
    arrays = jax.tree.map(lambda leaf: np.asarray(leaf, np.float32), (filled, on_grid))
    rng = np.random.default_rng(seed)
    batches = np.stack(
        [
            rng.choice(np.flatnonzero(fold != member), (ROUNDS, STEPS, BATCH))
            for member in range(MEMBERS)
        ]
    )
    key, records, fold = descent.key(seed), len(fold), descent.padded(fold)
    history, losses = jax.device_get(_train(key, batches, fold, *arrays))
    best = losses.sum(0).argmin()
    if losses[:, best].sum() > (1 - least_improvement) * losses[:, 0].sum():
        return None, np.zeros_like(examples.weight)
    members = jax.tree.map(lambda leaf: leaf[:, best], history)
    return merge(members), np.asarray(_held_out_correction_db(members, fold, *arrays))[:records]


def _correction_db(params: Any, data: RemainderExamples, on_grid: Any) -> jax.Array:
    """The remainder's effect on the readings, once the control loop has answered it."""
    extra_db = remainder_db(params, data.summary, on_grid)
    return extra_db - data.dynamic_tilt * (data.feedback * extra_db).sum(-1, keepdims=True)


@jax.jit
def _held_out_correction_db(
    members: Any, fold: Any, data: RemainderExamples, on_grid: Any
) -> jax.Array:
    """Each record's correction, by the network that did not learn from its fold."""
    members_db = jax.vmap(_correction_db, (0, None, None))(members, data, on_grid)
    return members_db[fold, jnp.arange(len(fold))]


@jax.jit
def _train(
    key: Any, batches: Any, fold: Any, data: RemainderExamples, on_grid: Any
) -> tuple[Any, jax.Array]:
    """Each member's weights and held-out loss at the start of every round."""
    optimizer = optax.adamw(optax.cosine_decay_schedule(0.02, ROUNDS * STEPS), weight_decay=0.03)

    def scaled(params: Any) -> Any:
        return params | {"out": {"kernel": 0.01 * params["out"]["kernel"]}}

    def losses(params: Any, data: RemainderExamples) -> jax.Array:
        error_db = data.residual_db - _correction_db(scaled(params), data, on_grid)
        return (data.weight * optax.huber_loss(error_db, delta=0.2)).sum(-1)

    def member(key: Any, batches: Any, number: Any) -> tuple[Any, jax.Array]:
        params = Remainder(WIDTH).init(key, data.summary[0])["params"]
        own = data._replace(residual_db=data.residual_db[:, number])

        def step(state: Any, rows: Any) -> tuple[Any, None]:
            batch = jax.tree.map(lambda leaf: leaf[rows], own)
            gradient = jax.grad(lambda params: losses(params, batch).mean())(state[0])
            updates, moments = optimizer.update(gradient, state[1], state[0])
            return (optax.apply_updates(state[0], updates), moments), None

        def round_(state: Any, rows: Any) -> tuple[Any, Any]:
            held_out = losses(state[0], own).sum(where=fold == number)
            return jax.lax.scan(step, state, rows)[0], (scaled(state[0]), held_out)

        return jax.lax.scan(round_, (params, optimizer.init(params)), batches)[1]

    return jax.vmap(member)(jax.random.split(key, MEMBERS), batches, jnp.arange(MEMBERS))
