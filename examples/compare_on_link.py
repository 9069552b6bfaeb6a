"""What each way of modeling the amplifiers costs on a link, in true dB. All data is simulated.

The same link is optimized on six kinds of model, and each launch is then sent through the
simulated amplifiers themselves.

    python examples/compare_on_link.py [--spans 5] [--spectra 100] [--channels 95] [--unflattened]
        [--ripple-only]
"""

import argparse
from dataclasses import replace

import numpy as np

import edfa_jax
import linkopt

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--spans", type=int, default=5)
parser.add_argument("--spectra", type=int, default=100, help="measured on each unit")
parser.add_argument("--channels", type=int, default=95)
parser.add_argument("--unflattened", action="store_true")
parser.add_argument("--ripple-only", action="store_true")
options = parser.parse_args()
goals = [("flat", "ripple_db", "ripple, dB"), ("min-gsnr", "min_gsnr_db", "worst GSNR, dB")]
goals = goals[:1] if options.ripple_only else goals

bench = edfa_jax.Bench(options.spans, flattened=not options.unflattened, channels=options.channels)
data = edfa_jax.simulate(bench, options.spectra)
units = bench.info.units


def link_of(amplifiers):
    """One span for each pair of a model and a unit."""
    setting = {"gain_db": 18} if bench.flattened else {"output_power_dbm": 17}
    elements = []
    for model, unit in amplifiers:
        elements.append(linkopt.Fiber(length_km=90 if bench.flattened else 100))
        elements.append(linkopt.Amplifier(model=model, unit=unit, **setting))
    channels = linkopt.Channels(frequency_thz=bench.info.frequency_thz)
    return linkopt.Link(channels, elements, linkopt.Launch(total_dbm=17))


own = [edfa_jax.train(data[data.unit == unit]) for unit in units]
fleet, network = edfa_jax.train(data), edfa_jax.train(data, architecture="mlp")
pooled = replace(data, unit=np.full(len(data), "any", object))
choices = {
    "the amplifiers themselves": [(bench, unit) for unit in units],
    "fleet model": [(fleet, unit) for unit in units],
    "fleet mlp": [(network, unit) for unit in units],
    "per-device models": list(zip(own, units, strict=True)),
    "pooled joint model": [(edfa_jax.train(pooled), "any")] * len(units),
    "one unit's model for all": [(own[0], units[0])] * len(units),
    "paper's network, joint": [(edfa_jax.train(pooled, architecture="paper"), "any")] * len(units),
}

truth = link_of(choices["the amplifiers themselves"])
print(f"{'':28}" + "".join(f"{title:>20}" for *_, title in goals))
print(f"{'optimized on':28}" + f"{'predicted':>12}{'true':>8}" * len(goals))
for name, amplifiers in choices.items():
    cells = ""
    for objective, key, _ in goals:
        try:
            optimum = linkopt.optimize(link_of(amplifiers), objective)
        except edfa_jax.InputError:  # The model cannot promise a gain on this link.
            cells += f"{'refused':>20}"
            continue
        true = linkopt.evaluate(truth, optimum.launch_dbm)
        cells += f"{optimum.summary[key]:12.2f}{true.summary[key]:8.2f}"
    print(f"{name:28}{cells}")
