"""The power profile of a pumped span, and the noise that its pumps scatter into the channels.

The unknown is each wave's Raman gain in nepers, at the nodes.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from linkopt.physics.arrays import Array, PerBin
from linkopt.physics.newton import Factor, newton_root
from linkopt.physics.raman.collocation import PumpedSpan, SamplePoints, Waves
from linkopt.physics.raman.gain import RamanCoefficients

_UNPUMPED_STEPS = 24
_BACKSCATTER_UM2_PER_KM = 5e-3
"""The share of light that Rayleigh scattering sends back along 1 km, times the effective area."""
_COPOLARIZED = 5 / 9
"""Of light that has been scattered twice."""
_FAINTEST = 1e-15

OfBins = Float[Array, "nodes bins"]
OfPumps = Float[Array, "nodes pumps"]


class Profile(NamedTuple):
    """The solved span. All but `unpumped` is NaN if the solve did not settle."""

    gain: Float[Array, "sections bins"]
    """The Raman gain up to the end of each section."""
    node_gain: Float[Array, "gain_nodes bins"]
    photons: Float[Array, "sections bins"]
    """The spontaneous noise up to there, per mode and referred to the span's input."""
    marked_mw: Waves
    unpumped: PerBin
    """The Raman gain of the whole span with its pumps off. It takes no gradient."""
    echo: PerBin
    """The share of a signal that is scattered back and then forth again. It is not propagated."""


class _Launched(NamedTuple):
    """A span with its light. The Raman strength is in `felt` and `coupling`."""

    nodes: SamplePoints
    scale: OfBins
    felt: list[OfBins]
    """For each medium, the scale in its nodes and 0 in the others."""
    matrices: list[Float[Array, "bins bins"]]
    coupling: Waves
    plain_mw: Waves
    """The power that losses alone leave."""

    def mutual_rate(self, bin_mw: OfBins) -> OfBins:
        """The gain per km that the channels give each other."""
        pairs = zip(self.felt, self.matrices, strict=True)
        return sum(felt * ((self.scale * bin_mw) @ matrix) for felt, matrix in pairs)

    def rate(self, gain: Waves) -> Waves:
        """The gain per km."""
        bin_mw, pump_mw = _amplified(self.plain_mw, gain)
        return Waves(
            self.mutual_rate(bin_mw) + _feed(self.coupling.bins, pump_mw),
            _feed(self.coupling.pumps, pump_mw) - _drain(self.coupling.bins, bin_mw),
        )


def solve_profile(span: PumpedSpan, raman: RamanCoefficients, given_mw: Waves) -> Profile:
    """The steady state of all waves. Derivatives are those of the solution, not of the steps."""
    strength = raman.strength[span.section][:, None]
    felt = [strength * span.scale]
    if raman.medium is not None:
        medium = raman.medium[span.section][:, None]
        felt = [felt[0] * (medium == index) for index in range(len(raman.matrices))]
    coupling = Waves(*(strength[..., None] * part for part in span.coupling))
    plain_mw, marked_mw = (
        jax.tree.map(lambda passing, mw: passing * mw[None], marks.passing, given_mw)
        for marks in (span.nodes, span.marks)
    )
    launched = _Launched(span.nodes, span.scale, felt, list(raman.matrices), coupling, plain_mw)
    gain = newton_root(_residual, _inverse, launched, jax.tree.map(jnp.zeros_like, plain_mw))
    emitted = _feed(span.emission, strength * _amplified(plain_mw, gain).pumps)
    return Profile(
        gain=jnp.exp(span.at_ends @ gain.bins),
        node_gain=jnp.exp(span.at_gain_nodes @ gain.bins),
        photons=span.to_ends @ (emitted * (jnp.exp(-gain.bins) / span.nodes.passing.bins)),
        marked_mw=_amplified(marked_mw, span.marks.gain(launched.rate(gain))),
        unpumped=jnp.exp(span.to_ends[-1] @ _unpumped_rate(jax.lax.stop_gradient(launched))),
        echo=_double_rayleigh(span, span.nodes.passing.bins * jnp.exp(gain.bins)),
    )


def _double_rayleigh(span: PumpedSpan, passing: OfBins) -> PerBin:
    """Between any two places, the echo meets the signal's net gain twice more."""
    returned = _BACKSCATTER_UM2_PER_KM * span.scale**2 * span.to_ends[-1][:, None]
    twice = jnp.maximum(passing, _FAINTEST) ** 2
    earlier = returned / twice
    return _COPOLARIZED * (returned * twice * (earlier.cumsum(0) - earlier / 2)).sum(0)


def _amplified(power_mw: Waves, gain: Waves) -> Waves:
    return jax.tree.map(lambda mw, nepers: mw * jnp.exp(nepers), power_mw, gain)


def _feed(coupling: Float[Array, "nodes pumps waves"], pump_mw: OfPumps) -> Array:
    return jnp.einsum("mp,mpi->mi", pump_mw, coupling)


def _drain(coupling: Float[Array, "nodes pumps bins"], bin_mw: OfBins) -> OfPumps:
    return jnp.einsum("mi,mpi->mp", bin_mw, coupling)


def _residual(launched: _Launched, gain: Waves) -> Waves:
    return jax.tree.map(jnp.subtract, gain, launched.nodes.gain(launched.rate(gain)))


def _inverse(launched: _Launched, gain: Waves, factor: Factor) -> Callable[[Waves], Waves]:
    """Undoes the residual's derivative, but for the weak exchange between channels.

    Without that the channels can be eliminated, which leaves a small system for the pumps.
    """
    span, (feeding, mutual) = launched.nodes, launched.coupling
    bin_mw, pump_mw = _amplified(launched.plain_mw, gain)
    draining, (nodes, pumps) = feeding * bin_mw[:, None], pump_mw.shape
    # The change in pump p's rate at node m, per mW of pump q at node l, as (m, p, l, q).
    response = -jnp.einsum("mpi,lqi->mplq", draining, feeding) * span.integral[:, None, :, None]
    response += mutual.swapaxes(1, 2)[:, :, None] * np.eye(nodes)[:, None, :, None]
    response = (response * pump_mw[None, None]).reshape(nodes, pumps, -1)
    slope = jnp.einsum("pkm,mpx->kpx", span.pump_integral, response)
    solve = factor(jnp.eye(nodes * pumps) - slope.reshape(nodes * pumps, -1))

    def undo(error: Waves) -> Waves:
        target = error.pumps - span.pump_gain(_drain(draining, error.bins))
        pump_step = solve(target.ravel()).reshape(nodes, pumps)
        return Waves(error.bins + span.integral @ _feed(feeding, pump_mw * pump_step), pump_step)

    return undo


def _unpumped_rate(launched: _Launched) -> OfBins:
    """With all waves running one way, plain iteration converges like an exponential series."""
    plain_mw = launched.plain_mw.bins

    def improve(_: int, rate: OfBins) -> OfBins:
        return launched.mutual_rate(plain_mw * jnp.exp(launched.nodes.integral @ rate))

    return jax.lax.fori_loop(0, _UNPUMPED_STEPS, improve, jnp.zeros_like(plain_mw))
