"""Compare per-device models with joint ones, and show which unit's model suits which.

python examples/compare_models.py [MEASUREMENTS]

With no argument it uses the simulated table in data/.
"""

import sys
from pathlib import Path

import edfa_jax
from edfa_jax.comparison import TESTS

source = sys.argv[1:] or Path(__file__).parents[1] / "data/simulated_three_units.csv"
data = edfa_jax.read_measurements(source)
comparison = edfa_jax.compare(data, architectures=["physics"], folds=2, spans=0)

print(f"Held-out MSE on {data.origin} data, dB²")
for test, errors in comparison.table["physics"].items():
    print(f"  {test:8} {errors.mse_db2:.4f}  {TESTS[test]}")
for trained_on, row in comparison.matrix("physics").items():
    print(f"Trained on {trained_on}:", ", ".join(f"{unit} {mse:.4f}" for unit, mse in row.items()))
