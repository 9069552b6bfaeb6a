"""The protocol of Da Ros, de Moura and Yankov (ECOC 2020) on three simulated boosters.

python examples/paper_protocol.py [SPECTRA_PER_UNIT] [FIGURE.png]

The default of 16,000 spectra a unit takes a few minutes.
"""

import sys

from matplotlib.figure import Figure

import edfa_jax
from edfa_jax import plots

spectra = int(sys.argv[1]) if sys.argv[1:] else 16_000
data = edfa_jax.simulate(edfa_jax.Bench(units=3, channels=83), spectra)
held_out = edfa_jax.folds(data, 25) < 6  # The paper's one split, of 76 to 24.
comparison = edfa_jax.compare(
    data[~held_out], test=data[held_out], architectures=["paper", "physics"], spans=0
)

print("Held-out MSE below each spectrum's peak on simulated data, dB²")
for test, published in (("intra", 0.04), ("inter", 0.06), ("joint", 0.04)):
    paper, ours = (comparison.table[name][test].normalized_mse_db2 for name in ("paper", "physics"))
    print(f"  {test}: its network {paper:.4f}, ours {ours:.4f}; published, measured: < {published}")

if sys.argv[2:]:
    figure = Figure(figsize=(9, 10), layout="constrained")
    drawings = plots.plot_example, plots.plot_mse_by_gain, plots.plot_mse_by_frequency
    for draw, axes in zip(drawings, figure.subplots(3), strict=True):
        draw(comparison, "paper", axes)
    figure.savefig(sys.argv[2])
