"""Light at one point of a line: as the cascade carries it, and as an engineer reads it."""

from typing import Any, NamedTuple

import jax.numpy as jnp

from edfa_jax.data.measurements import DARK_DBM
from edfa_jax.units import to_db

FAINT_MW = 1e-30


class Light(NamedTuple):
    """Power per channel, within the signal's bandwidth. A dark channel is exactly 0."""

    signal_mw: Any
    ase_mw: Any
    nli_mw: Any

    @property
    def total_mw(self) -> Any:
        """What drives fibers, amplifiers and equalizers."""
        return self.signal_mw + self.ase_mw + self.nli_mw

    def scaled(self, gain: Any) -> "Light":
        """The light after a linear gain or loss."""
        return Light(*(power_mw * gain for power_mw in self))


class Spectrum(NamedTuple):
    """Powers and signal-to-noise ratios. Channels are the last axis, in ascending frequency.

    Ratios are in the signal's bandwidth, and infinite where that noise is absent. A dark channel
    reads -100 dBm and 0 dB.
    """

    signal_dbm: Any
    total_dbm: Any
    """Signal and noise together, as a channel monitor reads them."""
    osnr_db: Any
    snr_nli_db: Any
    gsnr_db: Any
    lit: Any


def read_spectrum(light: Light, lit: Any, optical: Any = 0.0, electrical: Any = 0.0) -> Spectrum:
    """Measure light. `optical` and `electrical` are a transceiver's noise over the signal."""
    lit = jnp.broadcast_to(lit, light.signal_mw.shape)

    def dbm(power_mw: Any) -> Any:
        return to_db(jnp.where(power_mw < FAINT_MW, FAINT_MW, power_mw))

    signal_dbm = dbm(light.signal_mw)

    def ratio_db(noise_mw: Any) -> Any:
        return jnp.where(lit, jnp.where(noise_mw == 0, jnp.inf, signal_dbm - dbm(noise_mw)), 0)

    ase_mw = light.ase_mw + optical * light.signal_mw
    return Spectrum(
        signal_dbm=jnp.where(lit, signal_dbm, DARK_DBM),
        total_dbm=jnp.where(lit, dbm(light.total_mw), DARK_DBM),
        osnr_db=ratio_db(ase_mw),
        snr_nli_db=ratio_db(light.nli_mw),
        gsnr_db=ratio_db(ase_mw + light.nli_mw + electrical * light.signal_mw),
        lit=lit,
    )
