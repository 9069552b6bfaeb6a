"""Train a gain model, judge it on held-out loadings, and add a unit from one spectrum.

python examples/train_gain_model.py [MEASUREMENTS]

With no argument it uses the simulated table in data/.
"""

import sys
from pathlib import Path

import edfa_jax
from edfa_jax.splits import folds

source = sys.argv[1:] or Path(__file__).parents[1] / "data/simulated_three_units.csv"
data = edfa_jax.read_measurements(source)
held_out = folds(data, count=5) == 0
training, test = data[~held_out], data[held_out]

result = edfa_jax.evaluate(edfa_jax.train(training), test)
print(f"Mean absolute error on {len(test)} held-out {data.origin} spectra")
print(f"  the model       {result.mae_db:.3f} dB")
print(f"  a fixed ripple  {result.baselines['fixed_ripple'].mae_db:.3f} dB")

if len(data.units) > 1:
    newcomer = test.units[0]
    fleet = edfa_jax.train(training[training.unit != newcomer])
    adapted = edfa_jax.adapt(fleet, training[training.unit == newcomer][0])
    error_db = edfa_jax.evaluate(adapted, test[test.unit == newcomer]).mae_db
    print(f"  {newcomer}, from one spectrum of its own  {error_db:.3f} dB")
