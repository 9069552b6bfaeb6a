"""An element of your own: an etalon, whose loss ripples with frequency."""

import jax.numpy as jnp

import linkopt
from linkopt import Amplifier, Channels, Fiber, Link


class Etalon(linkopt.Element):
    depth_db: float  # Numbers take gradients.
    period_thz: float = 1.5
    optimize_period_thz: tuple[float, float] | None = None  # With a range, the optimizer moves it.

    def transmit(self, light):
        phase = jnp.pi * (light.frequency_thz - 193.7) / self.period_thz
        return light.attenuated(self.depth_db * jnp.sin(phase) ** 2)


span = [Fiber(length_km=80), Etalon(depth_db=1), Amplifier(gain_db=16.5, noise_figure_db=5)]
link = Link(Channels(first_thz=191.4, spacing_ghz=100, count=47), linkopt.repeat(span, count=5))

deeper = link.propagate(parameters={"etalon": {"depth_db": 2.0}})
print(f"Ripple at twice the depth: {jnp.ptp(deeper.signal_dbm):.2f} dB")
print("As given:", linkopt.evaluate(link))
print("Optimized:", linkopt.optimize(link, "flat"))
