"""Light at one point of a line: as the cascade carries it, and as an engineer reads it."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Bool

from edfa_jax.data.measurements import DARK_DBM
from edfa_jax.units import photon_noise_mw, to_db, to_linear
from linkopt.physics.arrays import Array, PerBin, PerChannel
from linkopt.physics.grid import FixedGrid, Grid

FAINT_MW = 1e-30
OSNR_BANDWIDTH_GHZ = 12.5

Powers = tuple[PerBin, PerBin, PerBin]
"""Signal, ASE and interference: all of the light that an element can change."""


class Light(NamedTuple):
    """Power in each bin of a grid, within that bin's `baud_gbd`. Where it is dark, exactly 0."""

    signal_mw: PerBin
    ase_mw: PerBin
    nli_mw: PerBin
    launch_mw: PerBin
    """What the transmitters sent."""
    grid: Grid

    @property
    def frequency_thz(self) -> PerBin:
        return self.grid.frequency_thz

    @property
    def lit(self) -> Bool[Array, "*batch bins"]:
        return self.launch_mw > 0

    @property
    def powers(self) -> Powers:
        return self.signal_mw, self.ase_mw, self.nli_mw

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
        return Light(*powers, self.launch_mw, self.grid)

    def scaled(self, gain: PerBin) -> "Light":
        """The light after a linear gain or loss."""
        return self.with_powers((self.signal_mw * gain, self.ase_mw * gain, self.nli_mw * gain))

    def attenuated(self, loss_db: PerBin) -> "Light":
        """The light after a loss in dB."""
        return self.scaled(to_linear(-loss_db))

    def with_ase(self, ase_mw: PerBin) -> "Light":
        """The light with more white noise, given within each bin's `baud_gbd`."""
        counted_mw = ase_mw * self.lit if self.grid.fill is None else ase_mw
        return self._replace(ase_mw=self.ase_mw + counted_mw)

    def photons_mw(self, photons: PerBin) -> PerBin:
        """The power of so many photons in each mode of both polarizations."""
        return 2 * photon_noise_mw(self.frequency_thz, self.grid.baud_gbd) * photons

    def _sum_mw(self, fill: PerBin | None) -> PerBin:
        if fill is None:
            return self.signal_mw + self.ase_mw + self.nli_mw
        return self.signal_mw + self.ase_mw * _like(fill, self.ase_mw) + self.nli_mw


class Spectrum(NamedTuple):
    """Powers and signal-to-noise ratios. Channels are the last axis, in ascending frequency.

    Ratios are in the signal's bandwidth, and infinite where that noise is absent. A dark channel
    has a signal of -100 dBm and ratios of 0 dB.
    """

    signal_dbm: PerChannel
    total_dbm: PerChannel
    """Signal and noise in the channel's slot, as a monitor reads them."""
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
    return Light(launch_mw, 0 * launch_mw, 0 * launch_mw, launch_mw, grid)


def refined(light: Light, finer: FixedGrid) -> Light:
    """The same light on a grid of the same channels and more bands."""
    assert isinstance(light.grid, FixedGrid)
    source, share = light.grid.refinement(finer)
    arrays = (values[..., source] for values in (*light.powers, light.launch_mw))
    return Light._make([*(values * _like(share, values) for values in arrays), finer])


def read_spectrum(
    light: Light, optical: PerChannel | float = 0.0, electrical: PerChannel | float = 0.0
) -> Spectrum:
    """Measure light. `optical` and `electrical` are a transceiver's noise over the signal."""
    signal_mw, ase_mw, nli_mw, slot_mw = map(light.grid.on_channels, (*light.powers, light.slot_mw))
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
        gsnr_db=ratio_db(ase_mw + nli_mw + _like(electrical, signal_mw) * signal_mw),
        lit=lit,
    )


def _like(values: Array, batch: Array) -> Array:
    return values if jnp.ndim(values) in (0, batch.ndim) else jnp.broadcast_to(values, batch.shape)
