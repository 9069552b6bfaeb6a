"""Optimize the channel powers of an N-span link: `python examples/optimize_link.py [SPANS]`."""

import sys

import jax

import linkopt
from linkopt import Amplifier, Channels, Fiber, Launch, Link

spans = int(sys.argv[1]) if len(sys.argv) > 1 else 5
amplifier = Amplifier(model="lumentum-roadm20", gain_db=18, tilt_db=-0.5, noise_figure_db=5)
units = ["rdm1-co1-preamp", "rdm2-co1-preamp"][:spans]
link = Link(
    Channels(first_thz=191.35, spacing_ghz=50, count=95, baud_gbd=32),
    linkopt.repeat([Fiber(length_km=91), amplifier], count=spans, units=units),
    Launch(power_dbm=-1, min_dbm=-12, max_dbm=8),
)

best = linkopt.optimize(link, objective="min-gsnr")
for name, launch in [*best.baselines.items(), ("optimized", best)]:
    print(f"{name:>15}: worst GSNR {launch.summary['min_gsnr_db']:.2f} dB")
print("Converged:", best.converged, "| limits that bind:", best.binding or "none")

# A link is a JAX function. This is how the middle channel's GSNR depends on each launch power.
slopes = jax.grad(lambda launch_dbm: link.propagate(launch_dbm).gsnr_db[47])(best.launch_dbm)
print(f"dB per dB: {slopes[47]:.3f} for its own power, {slopes[48]:.3f} for its neighbor's")
