"""The gain models against their targets: python -m benchmarks.accuracy [--data FOLDER]."""

import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
from cyclopts import run

import edfa_jax
from benchmarks.erbium import compare_with_experiment
from edfa_jax.data.screening import screen
from edfa_jax.errors import InputWarning
from edfa_jax.models.base import Z90
from edfa_jax.splits import folds
from edfa_jax.terminal import print_table
from edfa_jax.units import total_dbm

PUBLIC_DATA = Path(__file__).resolve().parents[2] / "shared/data"


def read_dtu(folder):
    """The paper's 83 channels. The power setting is their total, as in any table."""
    data = edfa_jax.read_measurements(folder / "dtu/single_edfa.csv").channels(slice(1, None))
    return replace(data, output_power_dbm=total_dbm(data.output_dbm.astype(float)))


def read_lumentum(folder):
    """All sound records, those of `fixed`, and those whose loading `fixed` lacks."""
    everything, fixed = (
        screen(edfa_jax.read_measurements(folder / name)).sound
        for name in ("ofc2026", "ofc2026/fixed")
    )
    return everything, fixed, everything[~np.isin(everything.profile, fixed.profile)]


def held_out(data, seed, **options):
    """Each reading's error and stated deviation, from a model trained without its fold."""
    fold = folds(data, 5, seed)
    error_db, std_db = np.zeros((2, *data.lit.shape))
    for number in range(5):
        rows = fold == number
        prediction = edfa_jax.predict(edfa_jax.train(data[~rows], **options), data[rows])
        error_db[rows] = prediction.output_dbm - data.output_dbm[rows]
        std_db[rows] = prediction.std_db
    return error_db, std_db


def coverage(error_db, std_db):
    return np.mean(np.abs(error_db) <= Z90 * std_db, where=~np.isnan(error_db))


def few_spectra_mse_db2(data, count, random):
    few = data[random.choice(len(data), count, replace=False)]
    return edfa_jax.evaluate(edfa_jax.train(few), data[~np.isin(data.profile, few.profile)]).mse_db2


def new_unit_mae_db(unit, fixed, unseen, random, draws=5):
    """Means over draws: unmeasured; after one spectrum of each kind; after 13 of any kind."""
    model, own = edfa_jax.train(fixed[fixed.unit != unit]), fixed[fixed.unit == unit]
    test, lit = unseen[unseen.unit == unit], own.lit.sum(1)

    def adapted_db(candidates, count):
        picks = (random.choice(np.flatnonzero(candidates), count, False) for _ in range(draws))
        models = (edfa_jax.adapt(model, own[rows]) for rows in picks)
        return np.mean([edfa_jax.evaluate(each, test).mae_db for each in models])

    return {
        "no spectrum": edfa_jax.evaluate(model, test).mae_db,
        "1 at full load": adapted_db(lit == lit.max(), 1),
        "1 with 8 to 32 channels lit": adapted_db((lit >= 8) & (lit <= 32), 1),
        "1 of any kind": adapted_db(lit > 0, 1),
        "13 of any kind": adapted_db(lit > 0, 13),
    }


def new_setting(unit, fixed, unseen):
    """MAE and coverage at 20 dB, on a unit that training saw only at 18 dB."""
    model = edfa_jax.train(fixed[(fixed.unit != unit) | (fixed.gain_db != 20)])
    result = edfa_jax.evaluate(model, unseen[(unseen.unit == unit) & (unseen.gain_db == 20)])
    return result.mae_db, result.coverage_90


def pump_mae_db(folder):
    """Each spectrum of an erbium fiber at constant pump, from a model of the other 17."""
    data = edfa_jax.read_measurements(folder.parent / "cases/tables/constant_pump.csv")
    rest = (data[np.arange(len(data)) != row] for row in range(len(data)))
    return np.mean(
        [edfa_jax.evaluate(edfa_jax.train(part), data[row]).mae_db for row, part in enumerate(rest)]
    )


def measured_rows(folder, seed):
    random = np.random.default_rng(seed)
    dtu = read_dtu(folder)
    error_db, std_db = held_out(dtu, seed)
    yield "DTU, 5 folds by profile: MSE, dB²", np.mean(error_db**2), "at most 0.005"
    yield "  inside the 90% intervals", coverage(error_db, std_db), "0.85 to 0.95"
    paper_db, _ = held_out(dtu, seed, architecture="paper")
    yield "  the paper's network", np.mean(paper_db**2), ""
    error_db, std_db = held_out(dtu, seed, architecture="mlp")
    yield "  mlp", np.mean(error_db**2), "at most 0.0055"
    yield "    inside the 90% intervals", coverage(error_db, std_db), "0.85 to 0.95"
    few_db2 = np.median([few_spectra_mse_db2(dtu, 8, random) for _ in range(21)])
    yield "DTU, 8 spectra, median of 21 draws: MSE, dB²", few_db2, "at most 0.012"

    everything, fixed, unseen = read_lumentum(folder)
    result = edfa_jax.evaluate(edfa_jax.train(fixed), unseen)
    name = f"Lumentum, fixed to {len(set(unseen.profile))} other loadings: MAE, dB"
    yield name, result.mae_db, "at most 0.07"
    yield "  inside the 90% intervals", result.coverage_90, "0.85 to 0.95"
    yield "  a fixed ripple", result.baselines["fixed_ripple"].mae_db, ""
    result = edfa_jax.evaluate(edfa_jax.train(fixed, architecture="mlp"), unseen)
    yield "  mlp", result.mae_db, "at most 0.065"
    yield "    inside the 90% intervals", result.coverage_90, "0.85 to 0.95"
    error_db, std_db = held_out(everything, seed)
    yield "Lumentum, 5 folds by loading: MAE, dB", np.nanmean(np.abs(error_db)), "at most 0.055"
    scattered = np.array(["_random_" in source for source in everything.source])
    yield "  the random loadings alone", np.nanmean(np.abs(error_db[scattered])), "at most 0.055"
    yield "  inside the 90% intervals", coverage(error_db, std_db), "0.85 to 0.95"

    boosters = [new_unit_mae_db(unit, fixed, unseen, random) for unit in unseen.units]
    for name in boosters[0]:
        errors_db = [booster[name] for booster in boosters]
        target = {"1": "at most 0.15", "13": "at most 0.09"}.get(name.split()[0], "")
        name = f"A new booster from {name} (worst of 8: {max(errors_db):.2f}): MAE, dB"
        yield name, np.mean(errors_db), target
    at_20_db = unseen[unseen.gain_db == 20].units
    mean_db, inside = np.mean([new_setting(unit, fixed, unseen) for unit in at_20_db], axis=0)
    yield f"A gain never measured on the unit, mean of {len(at_20_db)}: MAE, dB", mean_db, ""
    yield "  inside the 90% intervals", inside, "0.85 to 0.95"
    yield "Constant pump, leaving one spectrum out: MAE, dB", pump_mae_db(folder), "at most 0.09"

    erbium = compare_with_experiment(folder / "erbium")
    yield "Simulator against 18 erbium spectra: gain RMS, dB", erbium["gain_rms_db"], "at most 0.5"
    yield "  ASE RMS, dB", erbium["ase_rms_db"], ""


def simulated_rows(seed, spectra=16_000, noise_db=0.05):
    bench = edfa_jax.Bench(channels=83, seed=seed)
    data = edfa_jax.simulate(bench, spectra, noise_db=noise_db, seed=seed)
    held_out, names = folds(data, 25, seed) < 6, ["physics", "paper"]
    table = edfa_jax.compare(
        data[~held_out], test=data[held_out], architectures=names, seed=seed
    ).table
    for test, target in (("intra", 0.04), ("joint", 0.04), ("inter", 0.06)):
        name = f"The paper's network, {test}: MSE below peak, dB²"
        yield name, table["paper"][test].normalized_mse_db2, f"under {target}"
    for ours, theirs in (("intra", "intra"), ("fleet", "joint"), ("joint",) * 2, ("inter",) * 2):
        ours_db2, theirs_db2 = table["physics"][ours].mse_db2, table["paper"][theirs].mse_db2
        share = (ours_db2 - noise_db**2) / (theirs_db2 - noise_db**2)
        yield f"MSE above the noise, our {ours} over its {theirs}", share, "at most 0.25"


def main(data: Path = PUBLIC_DATA, seed: int = 0):
    """Print each figure beside its target."""
    warnings.simplefilter("ignore", InputWarning)
    for origin, rows in (
        ("measured", measured_rows(data, seed)),
        ("simulated", simulated_rows(seed)),
    ):
        cells = [(name, f"{figure:.4f}", target) for name, figure, target in rows]
        print_table((f"{origin} data", "figure", "target"), cells)
        print(flush=True)


if __name__ == "__main__":
    run(main)
