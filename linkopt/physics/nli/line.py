"""Interference over a whole line: in field between spans, by format, and among three channels.

While light crosses the elements, each span adds the interference of pairs of Gaussian channels, as
if it stood alone (`span`). Interference takes from a channel what it adds to it, so it changes no
power that an amplifier or a fiber sees. All the rest can therefore be worked out afterward, from
each channel's level in each segment of the path.

It comes as a factor on what the spans added: the line's interference, over that of its spans alone
for Gaussian symbols. Both are taken from the same representative pairs, so that most of the error
of interpolating between those cancels. Mixing among three channels is then added.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Float

from linkopt.physics.arrays import Array, PerChannel, padded_to, rowwise
from linkopt.physics.nli.coherence import gaussian_forms, node_count
from linkopt.physics.nli.egn import format_factors, format_forms
from linkopt.physics.nli.mixing import MixingPoints, choose_points, mixed_shares
from linkopt.physics.nli.path import Path
from linkopt.physics.nli.representatives import (
    ChannelPair,
    ChannelPlan,
    Representatives,
    choose_representatives,
)

_MOST_REPRESENTATIVES = 96
_MOST_WEIGHTS = 250_000
"""Representatives times channels squared, at which a launch costs about as much as ten spans."""
_MOST_COEFFICIENTS = 2_000_000
"""Representatives times segments squared."""
_FEWEST_REPRESENTATIVES = 12
"""A link may take so many, however large it is."""
_FAINT_SHARE = 1e-15

PerSegment = Float[Array, "segments channels"]
ByChannel = Float[Array, "channels segments"]
Symmetric = Float[Array, "pairs segments segments"]


class Levels(NamedTuple):
    """Each channel's level in each segment.

    Attributes:
        total_mw: That of all the light within its symbol rate.
        signal_mw: That of its signal alone, which is the only part that has a format.
    """

    total_mw: PerSegment
    signal_mw: PerSegment


class Correction(NamedTuple):
    """What the whole line changes in the interference that its spans added.

    Attributes:
        factor: On the interference of pairs.
        mixing: The products of three channels, over the victim's signal.
        drained: What all signals have given to those products, over what they have left.
    """

    factor: PerChannel
    mixing: PerChannel
    drained: PerChannel


@jax.tree_util.register_static
class Formats(tuple[Any, ...]):
    """The channels' modulation formats, which JAX takes as a constant."""


class Upstream(NamedTuple):
    """What light remembers of the links that it has crossed, so that the next adds in field."""

    path: Path
    levels: Levels
    correction: Correction
    formats: Formats | None = None


class PairForms(NamedTuple):
    """The quadratic forms of some representatives.

    Attributes:
        between, within: The fields of `GaussianForms`.
        formats: Those of `format_forms`. None if all channels are Gaussian.
    """

    between: Float[Array, "pairs segments segments"]
    within: Float[Array, "pairs lags segments"]
    formats: Float[Array, "pairs terms segments segments"] | None


class Line(NamedTuple):
    """A line's interference, as coefficients that no launch changes.

    Attributes:
        representatives: Of channels with themselves and, if there are several, with each other.
        format_factors: What multiplies each channel's format terms. None if all are Gaussian.
        points: Where mixing among three channels is summed. None if it is negligible.
        forms: For each of `representatives`.
        responses: At the `points`.
    """

    representatives: tuple[Representatives, ...]
    format_factors: Float[Array, "3 channels"] | None
    points: MixingPoints | None
    forms: tuple[PairForms, ...] = ()
    responses: Float[Array, "segments parts channels points"] | None = None

    @classmethod
    def of(cls, plan: ChannelPlan, path: Path) -> "Line":
        """Choose the representatives and the points of a line, and work out their coefficients.

        Args:
            plan: Its channels.
            path: Its path, in NumPy arrays.
        """
        channels, segments = len(plan.frequency_thz), len(path.loss)
        affordable = min(_MOST_WEIGHTS // channels**2, _MOST_COEFFICIENTS // segments**2)
        most = int(np.clip(affordable, _FEWEST_REPRESENTATIVES, _MOST_REPRESENTATIVES))
        kinds = (True, False) if channels > 1 else (True,)
        return cls(
            tuple(choose_representatives(plan, path, most, own) for own in kinds),
            format_factors(plan.cumulants) if plan.cumulants.any() else None,
            choose_points(plan, path),
        ).along(path)

    def along(self, path: Path) -> "Line":
        """The same representatives and points on another path.

        Args:
            path: That path. It may be traced.
        """
        forms = partial(pair_forms, path, self.format_factors is not None)
        with jax.default_matmul_precision("highest"):
            return self._replace(
                forms=tuple(
                    rowwise(partial(forms, each.weights.ndim == 2), each.pairs)
                    for each in self.representatives
                ),
                responses=None if self.points is None else self.points.responses(path),
            )

    def padded(self, segments: int) -> "Line":
        """The line of NumPy arrays with empty segments added.

        Args:
            segments: How many it is to have in all.
        """
        added = segments - self.forms[0].between.shape[-1]

        def pad(values: np.ndarray | None, *axes: int) -> Array:
            if values is None:
                return None
            return np.pad(values, [(0, added * (axis in axes)) for axis in range(values.ndim)])

        forms = tuple(
            PairForms(pad(each.between, 1, 2), pad(each.within, 2), pad(each.formats, 2, 3))
            for each in self.forms
        )
        return self._replace(forms=forms, responses=pad(self.responses, 0))

    def widened(self, channels: int, pairs: tuple[int, ...], points: int) -> "Line":
        """The line of NumPy arrays with dark channels, and pairs and points of no weight, added.

        Args:
            channels: How many channels it is to have in all.
            pairs: How many representatives: of channels with themselves, and with each other.
            points: How many points for each channel, if it has any.
        """
        given, forms = list(self.representatives), list(self.forms)
        if len(given) < len(pairs):  # A lone channel disturbs no other.
            given.append(Representatives(given[0].pairs, np.zeros((1, 1, 1))))
            forms.append(jax.tree.map(lambda x: x[:, :1] if x.ndim == 4 else x, forms[0]))
        representatives = tuple(
            Representatives(
                padded_to(each.pairs, count, mode="edge"),
                padded_to(each.weights, *(channels, count, channels)[: each.weights.ndim]),
            )
            for each, count in zip(given, pairs, strict=True)
        )
        factors, responses = self.format_factors, self.responses
        return Line(
            representatives,
            None if factors is None else padded_to(factors, len(factors), channels),
            jax.tree.map(lambda values: padded_to(values, channels, points), self.points),
            tuple(
                jax.tree.map(lambda form, count=count: padded_to(form, count), each)
                for each, count in zip(forms, pairs, strict=True)
            ),
            None if responses is None else padded_to(responses, -1, -1, channels, points),
        )

    def correction(self, levels: Levels, *, by_segment: bool = False) -> Correction:
        """The correction for one launch.

        Args:
            levels: What that launch gives.
            by_segment: Whether to give it after each segment, rather than at the far end alone.
        """
        alone = more = jnp.zeros(())
        total_mw, signal_mw = (each.T for each in levels)
        with jax.default_matmul_precision("highest"):
            for (_, weights), forms in zip(self.representatives, self.forms, strict=True):
                of_spans, of_line = self._pair_shares(forms, total_mw, signal_mw, by_segment)
                subscripts = "...jk,jk->...j" if weights.ndim == 2 else "...jk,jki->...i"
                alone += jnp.einsum(subscripts, of_spans, weights)
                more += jnp.einsum(subscripts, of_line, weights)
        factor = jnp.maximum(1 + more / (abs(alone) + _FAINT_SHARE), 0.01)
        if self.points is None:
            return Correction(factor, jnp.zeros_like(factor), jnp.zeros_like(factor))
        mixing, drained = mixed_shares(self.points, self.responses, *levels)
        rows = mixing, jnp.broadcast_to(drained[:, None], mixing.shape)
        return Correction(factor, *(each if by_segment else each[-1] for each in rows))

    def _pair_shares(
        self, forms: PairForms, total_mw: ByChannel, signal_mw: ByChannel, by_segment: bool
    ) -> tuple[Array, Array]:
        """What each channel would do as the interferer of each representative.

        Returns the share of noise from the spans alone, and what coherence and the channel's format
        add to that. Both are (channels, pairs), or (segments, channels, pairs) if `by_segment`.
        """
        lags, form = range(forms.within.shape[1]), _running_form if by_segment else _whole_form
        lagged = jnp.stack([total_mw * jnp.roll(total_mw, lag, 1) for lag in lags], 1)
        if by_segment:
            alone = jnp.einsum("jdn,kdn->njk", lagged, forms.within).cumsum(0)
        else:
            alone = jnp.einsum("jdn,kdn->jk", lagged, forms.within)
        more = form(forms.between, total_mw)
        if forms.formats is not None and self.format_factors is not None:
            terms = forms.formats.swapaxes(0, 1)
            for factors, term in zip(self.format_factors, terms, strict=False):
                more += jnp.broadcast_to(factors[:, None], more.shape) * form(term, signal_mw)
        return alone, more


def pair_forms(path: Path, has_formats: bool, own: bool, row: Array) -> PairForms:
    """All the forms of one representative, given its row of `Representatives.pairs`."""
    pair, count = ChannelPair(row[0].astype(np.int32), *row[1:]), node_count(path)
    formats = format_forms(pair, path, count, own) if has_formats else None
    return PairForms(*gaussian_forms(pair, path, count), formats)


def _running_form(forms: Symmetric, level_mw: ByChannel) -> Float[Array, "segments channels pairs"]:
    """Quadratic forms in each channel's levels, up to each segment."""
    count = level_mw.shape[1]
    earlier = forms * (2 * jnp.tri(count) - jnp.eye(count))[None]
    return (jnp.einsum("jm,knm->njk", level_mw, earlier) * level_mw.T[..., None]).cumsum(0)


@jax.custom_jvp
def _whole_form(forms: Symmetric, level_mw: ByChannel) -> Float[Array, "channels pairs"]:
    """Quadratic forms in each channel's levels."""
    return _closed(_applied(forms, level_mw), level_mw)


@partial(_whole_form.defjvp, symbolic_zeros=True)
def _whole_form_jvp(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    """By symmetry, a tangent of the levels need not pass through the forms.

    That makes a Jacobian cheaper by the number of segments.
    """
    (forms, level_mw), (forms_change, level_change) = primals, tangents
    applied = _applied(forms, level_mw)
    change = jnp.zeros_like(applied[..., 0])
    if not isinstance(level_change, SymbolicZero):
        change += 2 * _closed(applied, level_change)
    if not isinstance(forms_change, SymbolicZero):
        change += _closed(_applied(forms_change, level_mw), level_mw)
    return _closed(applied, level_mw), change


def _applied(forms: Symmetric, level_mw: ByChannel) -> Float[Array, "channels pairs segments"]:
    """The forms times the levels on one side. As one product of matrices, XLA runs it fastest."""
    return (level_mw @ forms.reshape(-1, forms.shape[-1]).T).reshape(-1, *forms.shape[:2])


def _closed(applied: Array, level_mw: ByChannel) -> Float[Array, "channels pairs"]:
    """`_applied` forms times the levels on their other side."""
    return jnp.einsum("jkn,jn->jk", applied, level_mw)
