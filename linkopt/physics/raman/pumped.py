"""Solve for the powers along a span with Raman pumps, and for the pumps' spontaneous noise.

With a loss a, each wave follows dP_i/dz = P_i · (-a_i + Σ_j C_ij · P_j) (Agrawal,
Nonlinear Fiber Optics, chapter 8). The unknowns here are the waves' accumulated Raman gains, in
nepers, at the nodes that `collocation` places. The gains give the powers, the powers give the gain
per km (the "rate"), and the rate must integrate to the same gains. Newton's method finds them.

A "bin" is a channel, or a slice of the noise spectrum. A "wave" is a bin or a pump.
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
"""Iterations for the span with its pumps off. Chosen with a wide margin: after n of them, the error
for a Raman gain of g nepers is of the order of gⁿ / n!."""
_BACKSCATTER_UM2_PER_KM = 5e-3
"""The share of light that Rayleigh scattering sends back along 1 km, times the effective area."""
_FAINTEST = 1e-15

OfBins = Float[Array, "nodes bins"]
OfPumps = Float[Array, "nodes pumps"]


class Profile(NamedTuple):
    """The steady state of a pumped span. If the solver fails, all but `unpumped` is NaN."""

    gain: Float[Array, "sections bins"]
    """The Raman gain from the start of the span to the end of each section, as a power ratio."""
    node_gain: Float[Array, "gain_nodes bins"]
    """The Raman gain up to each position at which the model of nonlinear interference needs it."""
    photons: Float[Array, "sections bins"]
    """The spontaneous emission up to each section's end, in photons per mode, referred to the
    span's input."""
    display_mw: Waves
    """Each wave's power at evenly spaced positions, for a result to show."""
    unpumped: PerBin
    """The Raman gain of the whole span with its pumps off. It takes no gradient."""
    double_rayleigh: Float[Array, "sections bins"]
    """The light that has been scattered back and forth by each section's end, over the signal."""
    segment_gain: Float[Array, "segments bins"]
    """The mean net gain, from the span's input, within each segment of the line's path."""


class _LaunchedSpan(NamedTuple):
    """The Raman equations of a span at given launch powers.

    Each section's factor on its Raman gain is included in `scale_by_medium` and in `coupling`.
    """

    nodes: SamplePoints
    scale: OfBins
    """One over the square root of the effective area in µm²."""
    scale_by_medium: list[OfBins]
    """For each kind of glass, `scale` at the nodes that lie in that glass, and 0 at the others."""
    matrices: list[Float[Array, "bins bins"]]
    """For each kind of glass, the Raman gain coefficients among the bins."""
    coupling: Waves
    """The gain per km that 1 mW of each pump gives each wave."""
    loss_only_mw: Waves
    """The power that each wave would have at the nodes without Raman scattering."""

    def interchannel_rate(self, bin_mw: OfBins) -> OfBins:
        """Return the gain per km that the bins give each other, at these powers."""
        pairs = zip(self.scale_by_medium, self.matrices, strict=True)
        return sum(scale * ((self.scale * bin_mw) @ matrix) for scale, matrix in pairs)

    def rate(self, gain: Waves) -> Waves:
        """Return each wave's Raman gain per km at the nodes, given the accumulated gains there."""
        bin_mw, pump_mw = _amplified(self.loss_only_mw, gain)
        return Waves(
            self.interchannel_rate(bin_mw) + _sum_over_pumps(self.coupling.bins, pump_mw),
            _sum_over_pumps(self.coupling.pumps, pump_mw)
            - _depletion_rate(self.coupling.bins, bin_mw),
        )


def solve_profile(span: PumpedSpan, raman: RamanCoefficients, given_mw: Waves) -> Profile:
    """Solve for the steady state of all waves in a pumped span.

    Derivatives are those of the exact solution, whatever steps led to it.

    Args:
        span: The span's discretized equations.
        raman: The Raman coefficients among its bins.
        given_mw: The power of each bin and pump where it enters the fiber.
    """
    strength = raman.strength[span.section][:, None]
    scale_by_medium = [strength * span.scale]
    if raman.medium is not None:
        medium = raman.medium[span.section][:, None]
        scale_by_medium = [
            scale_by_medium[0] * (medium == index) for index in range(len(raman.matrices))
        ]
    coupling = Waves(*(strength[..., None] * part for part in span.coupling))
    loss_only_mw, display_mw = (
        jax.tree.map(lambda passing, mw: passing * mw[None], points.passing, given_mw)
        for points in (span.nodes, span.display_points)
    )
    launched = _LaunchedSpan(
        span.nodes, span.scale, scale_by_medium, list(raman.matrices), coupling, loss_only_mw
    )
    gain = newton_root(
        _residual, _approximate_inverse, launched, jax.tree.map(jnp.zeros_like, loss_only_mw)
    )
    emitted = _sum_over_pumps(span.emission, strength * _amplified(loss_only_mw, gain).pumps)
    net_gain = span.nodes.passing.bins * jnp.exp(gain.bins)
    return Profile(
        gain=jnp.exp(span.at_ends @ gain.bins),
        node_gain=jnp.exp(span.at_gain_nodes @ gain.bins),
        photons=span.to_ends @ (emitted * (jnp.exp(-gain.bins) / span.nodes.passing.bins)),
        display_mw=_amplified(display_mw, span.display_points.gain(launched.rate(gain))),
        unpumped=jnp.exp(span.to_ends[-1] @ _unpumped_rate(jax.lax.stop_gradient(launched))),
        double_rayleigh=_double_rayleigh(span, net_gain),
        segment_gain=jnp.maximum(span.segment_means @ net_gain, 0),
    )


def _double_rayleigh(span: PumpedSpan, net_gain: OfBins) -> Float[Array, "sections bins"]:
    """The share of each bin that has been scattered back and forth again, by each section's end.

    Between the two places of scattering, that light meets the signal's net gain twice more. All of
    it is noise to a signal that has both polarizations.
    """
    returned = _BACKSCATTER_UM2_PER_KM * span.scale**2 * span.to_ends[-1][:, None]
    twice = jnp.maximum(net_gain, _FAINTEST) ** 2
    earlier = returned / twice
    at_nodes = returned * twice * (earlier.cumsum(0) - earlier / 2)
    return (span.to_ends > 0).astype(at_nodes.dtype) @ at_nodes


def _amplified(power_mw: Waves, gain: Waves) -> Waves:
    """Return the powers after a gain in nepers."""
    return jax.tree.map(lambda mw, nepers: mw * jnp.exp(nepers), power_mw, gain)


def _sum_over_pumps(coupling: Float[Array, "nodes pumps waves"], pump_mw: OfPumps) -> Array:
    """Add up what all pumps do to each wave, given what 1 mW of each pump does."""
    return jnp.einsum("mp,mpi->mi", pump_mw, coupling)


def _depletion_rate(coupling: Float[Array, "nodes pumps bins"], bin_mw: OfBins) -> OfPumps:
    """Return each pump's loss per km from amplifying the bins."""
    return jnp.einsum("mi,mpi->mp", bin_mw, coupling)


def _residual(launched: _LaunchedSpan, gain: Waves) -> Waves:
    """Return how far trial gains are from the gains that their powers cause: 0 at the solution."""
    return jax.tree.map(jnp.subtract, gain, launched.nodes.gain(launched.rate(gain)))


def _approximate_inverse(
    launched: _LaunchedSpan, gain: Waves, factor: Factor
) -> Callable[[Waves], Waves]:
    """Return a function that applies an approximate inverse of `_residual`'s Jacobian.

    The approximation leaves out the weak Raman exchange among the bins. The bins can then be
    eliminated (a Schur complement), which leaves a small linear system for the pumps. `factor`
    turns the matrix of that system into a function that solves it.
    """
    span, (pump_to_bin, pump_to_pump) = launched.nodes, launched.coupling
    bin_mw, pump_mw = _amplified(launched.loss_only_mw, gain)
    depletion, (nodes, pumps) = pump_to_bin * bin_mw[:, None], pump_mw.shape
    # The change in pump p's rate at node m, per mW of pump q at node l, as (m, p, l, q).
    response = (
        -jnp.einsum("mpi,lqi->mplq", depletion, pump_to_bin) * span.integral[:, None, :, None]
    )
    response += pump_to_pump.swapaxes(1, 2)[:, :, None] * np.eye(nodes)[:, None, :, None]
    response = (response * pump_mw[None, None]).reshape(nodes, pumps, -1)
    jacobian = jnp.einsum("pkm,mpx->kpx", span.pump_integral, response)
    solve = factor(jnp.eye(nodes * pumps) - jacobian.reshape(nodes * pumps, -1))

    def solve_linearized(error: Waves) -> Waves:
        target = error.pumps - span.pump_gain(_depletion_rate(depletion, error.bins))
        pump_step = solve(target.ravel()).reshape(nodes, pumps)
        return Waves(
            error.bins + span.integral @ _sum_over_pumps(pump_to_bin, pump_mw * pump_step),
            pump_step,
        )

    return solve_linearized


def _unpumped_rate(launched: _LaunchedSpan) -> OfBins:
    """Return the bins' Raman gain per km with the pumps off, the reference for the on-off gain.

    All waves then travel one way, so fixed-point (Picard) iteration converges, as fast as the
    series of the exponential does.
    """
    loss_only_mw = launched.loss_only_mw.bins

    def improve(_: int, rate: OfBins) -> OfBins:
        return launched.interchannel_rate(loss_only_mw * jnp.exp(launched.nodes.integral @ rate))

    return jax.lax.fori_loop(0, _UNPUMPED_STEPS, improve, jnp.zeros_like(loss_only_mw))
