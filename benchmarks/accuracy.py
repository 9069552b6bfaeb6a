"""The gain models' errors: python -m benchmarks.accuracy [PART]... [--data FOLDER]."""

import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
from cyclopts import run

import edfa_jax
from edfa_jax.data.screening import screen
from edfa_jax.errors import InputWarning
from edfa_jax.models.base import Z90
from edfa_jax.splits import folds
from edfa_jax.terminal import print_table
from edfa_jax.units import total_dbm

PUBLIC_DATA = Path(__file__).resolve().parents[2] / "shared/data"
INSIDE = "  inside the 90% intervals"
FULL_LOAD = 90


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


def setpoint_mae_db(folder):
    data = edfa_jax.read_measurements(folder.parent / "cases/tables/setpoint_above_readings.csv")
    return edfa_jax.train(data).info.held_out["mae_db"]


def dtu_rows(folder, seed):
    dtu, random = read_dtu(folder), np.random.default_rng(seed)
    for name in ("physics", "mlp", "paper"):
        error_db, std_db = held_out(dtu, seed, architecture=name)
        yield f"DTU, `{name}`, 5 folds by profile: MSE, dB²", np.mean(error_db**2)
        yield INSIDE, coverage(error_db, std_db)
    few_db2 = np.median([few_spectra_mse_db2(dtu, 8, random) for _ in range(21)])
    yield "DTU, 8 spectra, median of 21 draws: MSE, dB²", few_db2


def lumentum_rows(folder, seed):
    _, fixed, unseen = read_lumentum(folder)
    trainings = {"`physics`": (fixed, "physics"), "`mlp`": (fixed, "mlp")}
    trainings["flat full loads alone"] = fixed[fixed.lit.sum(1) >= FULL_LOAD], "physics"
    for words, (data, name) in trainings.items():
        result = edfa_jax.evaluate(edfa_jax.train(data, architecture=name, seed=seed), unseen)
        yield f"Lumentum, {words}, fixed to the other loadings: MAE, dB", result.mae_db
        yield INSIDE, result.coverage_90
        yield "  a fixed ripple", result.baselines["fixed_ripple"].mae_db


def fleet_rows(folder, seed):
    (_, fixed, unseen), random = read_lumentum(folder), np.random.default_rng(seed)
    for unit in unseen[unseen.gain_db == 20].units:
        mae_db, inside = new_setting(unit, fixed, unseen)
        yield f"{unit} at a gain never measured on it: MAE, dB", mae_db
        yield INSIDE, inside
    boosters = [new_unit_mae_db(unit, fixed, unseen, random) for unit in unseen.units]
    for name in boosters[0]:
        errors_db = [booster[name] for booster in boosters]
        words = f"A new booster from {name} (worst of 8: {max(errors_db):.2f}): MAE, dB"
        yield words, np.mean(errors_db)


def other_make_rows(folder, seed, draws=8):
    """A model adapted to an amplifier of another make, beside training on those spectra anew."""
    random, fixed = np.random.default_rng(seed), read_lumentum(folder)[1]
    booster = fixed[fixed.unit == "rdm1-co1-booster"]
    simulated = edfa_jax.simulate(edfa_jax.Bench(1, two_stage=True, seed=seed), 60, seed=seed)
    pairs = {
        "Lumentum to a simulated unit": (edfa_jax.load("lumentum-roadm20"), simulated),
        "A simulated make to a Lumentum booster": (edfa_jax.train(simulated), booster),
    }
    for words, (model, data) in pairs.items():
        full = np.flatnonzero(data.lit.sum(1) >= FULL_LOAD)
        for count in (1, 3):
            figures = []
            for _ in range(draws):
                given = np.isin(np.arange(len(data)), random.choice(full, count, replace=False))
                adapted = edfa_jax.evaluate(edfa_jax.adapt(model, data[given]), data[~given])
                anew = edfa_jax.evaluate(edfa_jax.train(data[given]), data[~given])
                figures.append((adapted.mae_db, adapted.coverage_90, anew.mae_db))
            names = f"{words}, {count} spectra: MAE, dB", INSIDE, "  trained anew"
            yield from zip(names, np.mean(figures, 0), strict=True)


def mode_rows(folder, _):
    yield "Constant pump, leaving one spectrum out: MAE, dB", pump_mae_db(folder)
    yield "A setpoint above the readings, simulated: MAE, dB", setpoint_mae_db(folder)


def protocol_rows(_, seed, spectra=16_000, noise_db=0.05):
    """The paper's protocol, on simulated boosters."""
    bench = edfa_jax.Bench(channels=83, seed=seed)
    data = edfa_jax.simulate(bench, spectra, noise_db=noise_db, seed=seed)
    test, names = folds(data, 25, seed) < 6, ["physics", "paper"]
    found = edfa_jax.compare(data[~test], test=data[test], architectures=names, spans=0, seed=seed)
    for name, tests in found.table.items():
        for kind, errors in tests.items():
            yield f"Simulated, `{name}` {kind}: MSE below peak, dB²", errors.normalized_mse_db2


PARTS = {
    "dtu": dtu_rows,
    "lumentum": lumentum_rows,
    "modes": mode_rows,
    "fleet": fleet_rows,
    "makes": other_make_rows,
    "protocol": protocol_rows,
}


def main(*parts: str, data: Path = PUBLIC_DATA, seed: int = 0):
    """Print the figures of some of dtu, lumentum, modes, fleet, makes and protocol, or of all."""
    warnings.simplefilter("ignore", InputWarning)
    for part in parts or PARTS:
        cells = [(name, f"{figure:.4f}") for name, figure in PARTS[part](data, seed)]
        print_table((part, "figure"), cells)
        print(flush=True)


if __name__ == "__main__":
    run(main)
