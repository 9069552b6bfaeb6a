"""Light at one point of a line: as the cascade carries it, and as an engineer reads it."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Bool

from edfa_jax.data.measurements import DARK_DBM
from edfa_jax.units import photon_noise_mw, to_db, to_linear
from linkopt.physics.arrays import Array, PerBin, PerChannel
from linkopt.physics.grid import FixedGrid, Grid

FAINT_MW = 1e-30
"""Stands in for no power where a logarithm is taken."""

Powers = tuple[PerBin, PerBin, PerBin, PerBin]
"""The first four fields of `Light`: all of it that an element can change."""


class Light(NamedTuple):
    """The light at one point of a line, as elements act on it and as one link hands it to the next.

    Arrays have a last axis over the bins of the grid: the channels, and bins of noise around them.
    Powers are counted within each bin's `baud_gbd`. The signal of a dark channel is exactly 0.

    Attributes:
        signal_mw: The signal.
        ase_mw: The spontaneous noise of amplifiers and pumps.
        nli_mw: The nonlinear interference. Within a link, an element sees only that of each span
            alone, for Gaussian symbols. The rest is added at the link's end.
        scattered: The noise of double Rayleigh and guided-acoustic scattering, over the signal.
        launch_mw: What the transmitters sent.
        grid: The bins. It is None only inside compiled calls.
        upstream: What the next link needs to add its interference in field to that of the links
            before it. It is None for light that has crossed no fiber.
    """

    signal_mw: PerBin
    ase_mw: PerBin
    nli_mw: PerBin
    scattered: PerBin
    launch_mw: PerBin
    grid: Any
    upstream: Any = None

    @property
    def frequency_thz(self) -> PerBin:
        """The center of each bin."""
        return self.grid.frequency_thz

    @property
    def lit(self) -> Bool[Array, "*batch bins"]:
        """Which bins are channels that were launched."""
        return self.launch_mw > 0

    @property
    def powers(self) -> Powers:
        """All that an element can change."""
        return self.signal_mw, self.ase_mw, self.nli_mw, self.scattered

    @property
    def inband_mw(self) -> PerBin:
        """Signal and noise within the symbol rate."""
        return self._sum_mw(None)

    @property
    def slot_mw(self) -> PerBin:
        """What a channel monitor reads."""
        return self._sum_mw(self.grid.slot_fill)

    @property
    def total_mw(self) -> PerBin:
        """With the ASE up to the next bin, so that the sum is all the power in the fiber."""
        return self._sum_mw(self.grid.fill)

    def with_powers(self, powers: Powers) -> "Light":
        """The light with other values in its first four fields.

        Args:
            powers: Those values, in order.
        """
        return Light(*powers, self.launch_mw, self.grid, self.upstream)

    def scaled(self, gain: PerBin) -> "Light":
        """The light after a linear gain or loss.

        Args:
            gain: The factor on the power, as one number or one for each bin.
        """
        return self._replace(
            signal_mw=self.signal_mw * gain, ase_mw=self.ase_mw * gain, nli_mw=self.nli_mw * gain
        )

    def attenuated(self, loss_db: PerBin) -> "Light":
        """The light after a loss.

        Args:
            loss_db: The loss, as one number or one for each bin.
        """
        return self.scaled(to_linear(-loss_db))

    def with_ase(self, ase_mw: PerBin) -> "Light":
        """The light with more white noise.

        Args:
            ase_mw: The added power within each bin's `baud_gbd`.
        """
        counted_mw = ase_mw * self.lit if self.grid.fill is None else ase_mw
        return self._replace(ase_mw=self.ase_mw + counted_mw)

    def photons_mw(self, photons: PerBin) -> PerBin:
        """The power in each bin of some photons in each mode of both polarizations.

        Args:
            photons: Their number, as one for all bins or one for each.
        """
        return 2 * photon_noise_mw(self.frequency_thz, self.grid.baud_gbd) * photons

    def _sum_mw(self, fill: PerBin | None) -> PerBin:
        """Signal and noise, with the ASE over `fill` times the symbol rate."""
        if fill is None:
            return self.signal_mw + self.ase_mw + self.nli_mw
        return self.signal_mw + self.ase_mw * _like(fill, self.ase_mw) + self.nli_mw


class Spectrum(NamedTuple):
    """Powers and signal-to-noise ratios. Channels are the last axis, in ascending frequency.

    Ratios are in the signal's bandwidth, and infinite where that noise is absent. A dark channel
    has a signal of -100 dBm and ratios of 0 dB.

    Attributes:
        signal_dbm: The signal alone.
        total_dbm: Signal and noise in the channel's slot, as a monitor reads them.
        osnr_db: The signal over the spontaneous noise of amplifiers and pumps.
        snr_nli_db: The signal over the nonlinear interference.
        gsnr_db: The signal over all noise. That includes scattered light and, at a receiver, the
            transceiver's noise.
        lit: Which channels are on.
    """

    signal_dbm: PerChannel
    total_dbm: PerChannel
    osnr_db: PerChannel
    snr_nli_db: PerChannel
    gsnr_db: PerChannel
    lit: Bool[Array, "*batch channels"]


def emit(grid: Grid, launch_dbm: PerChannel, lit: Bool[Array, "*batch channels"]) -> Light:
    """The light of noiseless transmitters."""
    launch_mw = jnp.where(lit, to_linear(jnp.where(lit, launch_dbm, 0)), 0)
    launch_mw = grid.on_bins(launch_mw.astype(jnp.result_type(float)))
    if grid.channels is not None:
        launch_mw = launch_mw * _like(grid.is_channel, launch_mw)
    # Zeros made from the signal spare JAX tracing the loop again to find what depends on it.
    return Light(
        launch_mw, 0 * launch_mw, 0 * launch_mw, jnp.zeros_like(launch_mw), launch_mw, grid
    )


def refined(light: Light, finer: FixedGrid) -> Light:
    """The same light on a grid of the same channels and more bands."""
    assert isinstance(light.grid, FixedGrid)
    source, share = light.grid.refinement(finer)
    names = ("signal_mw", "ase_mw", "nli_mw", "launch_mw")
    powers = {name: getattr(light, name)[..., source] for name in names}
    parts = {name: values * _like(share, values) for name, values in powers.items()}
    return light._replace(**parts, scattered=light.scattered[..., source], grid=finer)


def read_spectrum(
    light: Light, optical: PerChannel | float = 0.0, electrical: PerChannel | float = 0.0
) -> Spectrum:
    """Measure light. `optical` and `electrical` are a transceiver's noise over the signal."""
    signal_mw, ase_mw, nli_mw, scattered = map(light.grid.on_channels, light.powers)
    slot_mw = light.grid.on_channels(light.slot_mw)
    lit = _like(light.grid.on_channels(light.lit), signal_mw)

    def dbm(power_mw: PerChannel) -> PerChannel:
        return to_db(jnp.where(power_mw < FAINT_MW, FAINT_MW, power_mw))

    signal_dbm, slot_dbm = dbm(signal_mw), dbm(slot_mw)

    def ratio_db(noise_mw: PerChannel) -> PerChannel:
        return jnp.where(lit, jnp.where(noise_mw == 0, jnp.inf, signal_dbm - dbm(noise_mw)), 0)

    ase_mw = ase_mw + _like(optical, signal_mw) * signal_mw
    return Spectrum(
        signal_dbm=jnp.where(lit, signal_dbm, DARK_DBM),
        total_dbm=jnp.where(lit | (slot_dbm > DARK_DBM), slot_dbm, DARK_DBM),
        osnr_db=ratio_db(ase_mw),
        snr_nli_db=ratio_db(nli_mw),
        gsnr_db=ratio_db(ase_mw + nli_mw + (scattered + _like(electrical, signal_mw)) * signal_mw),
        lit=lit,
    )


def _like(values: Array, batch: Array) -> Array:
    """Values broadcast to a batch, so that no rank is promoted silently."""
    return values if jnp.ndim(values) in (0, batch.ndim) else jnp.broadcast_to(values, batch.shape)
