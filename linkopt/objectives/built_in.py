"""The objectives that have names, and the figures that they give the summary of every result."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from edfa_jax.errors import InputError, suggest
from edfa_jax.units import to_db, to_linear
from linkopt.objectives.base import Figures, Goal, Linearize, Objective, Targets
from linkopt.objectives.custom import CustomObjective
from linkopt.physics.arrays import Array
from linkopt.physics.light import Spectrum

SOFTNESS_STEPS_DB = (1.0, 0.5, 0.25, 0.1)
"""A search for throughput sharpens the steps of rate against GSNR through these widths. The widest
is about half the gap between two modes, and the narrowest about the models' accuracy."""
_POLARIZATIONS = 2
"""A coherent channel carries data on both."""
_NOISELESS_DB = 200.0
"""Stands for an infinite ratio. Any value far above those of real links would do."""


class Flat(Objective):
    """Minimize the peak-to-peak of the received power density, or of its error from a shape."""

    name = "flat"
    goal = Goal.MIN_SPREAD
    figures = {"ripple_db": "ripple, dB", "shape_error_db": "shape error, dB"}  # noqa: RUF012

    def terms(self, spectrum: Spectrum, targets: Targets) -> Float[Array, " channels"]:
        """Each channel's signal less its target shape, in dB."""
        return spectrum.signal_dbm - targets.target_shape_db

    def summary(self, spectrum: Spectrum, targets: Targets) -> Figures:
        """The ripple of the signal, and its error against any target shape that is not flat."""
        found: Figures = {"ripple_db": np.ptp(spectrum.signal_dbm, -1)}
        if targets.target_shape_db.any():
            found["shape_error_db"] = np.ptp(self.terms(spectrum, targets), -1)
        return found


class MinGsnr(Objective):
    """Maximize the worst GSNR or, with `required_gsnr_db` or modes, the worst margin."""

    name = "min-gsnr"
    figures = {"min_gsnr_db": "worst GSNR, dB", "min_margin_db": "worst margin, dB"}  # noqa: RUF012

    def terms(self, spectrum: Spectrum, targets: Targets) -> Float[Array, " channels"]:
        """Each channel's GSNR above what it requires, in dB."""
        effective_db = targets.mode.effective_gsnr_db(spectrum.gsnr_db, spectrum.signal_dbm)
        return effective_db - targets.required_gsnr_db

    def summary(self, spectrum: Spectrum, targets: Targets) -> Figures:
        """The worst GSNR, and any worst margin. A channel has that of its mode with the most."""
        found: Figures = {"min_gsnr_db": spectrum.gsnr_db.min(-1)}
        if targets.by_modes:
            at = spectrum.gsnr_db, spectrum.signal_dbm, targets.launch_dbm
            found["min_margin_db"] = targets.rate_table.margins_db(*at).max(-2).min(-1)
        elif targets.required_gsnr_db.any():
            found["min_margin_db"] = self.terms(spectrum, targets).min(-1)
        return found


class Capacity(Objective):
    """Maximize the summed capacity, 2·B·log2(1 + GSNR) for each channel of symbol rate B.

    That is the capacity of a channel with Gaussian noise (Shannon, 1948), on two polarizations.
    """

    name = "capacity"
    figures = {"capacity_tbps": "capacity, Tb/s"}  # noqa: RUF012
    per_channel = False

    def terms(self, spectrum: Spectrum, targets: Targets) -> Float[Array, ""]:
        """The capacity, scaled to move as GSNR does: 1 + GSNR in dB, averaged by symbol rate."""
        each_db = jnp.where(spectrum.lit, to_db(1 + to_linear(spectrum.gsnr_db)), 0)
        return (each_db * targets.baud_gbd).sum() / (spectrum.lit * targets.baud_gbd).sum()

    def summary(self, spectrum: Spectrum, targets: Targets) -> Figures:
        """The summed capacity in Tb/s."""
        bits = _POLARIZATIONS * np.log2(1 + to_linear(spectrum.gsnr_db))
        return {"capacity_tbps": bits @ targets.baud_gbd / 1e3}


class EqualOsnr(Objective):
    """Minimize the peak-to-peak of the OSNR."""

    name = "equal-osnr"
    goal = Goal.MIN_SPREAD
    figures = {"osnr_spread_db": "OSNR spread, dB"}  # noqa: RUF012

    def terms(self, spectrum: Spectrum, targets: Targets) -> Float[Array, " channels"]:
        """Each channel's OSNR, in dB."""
        return spectrum.osnr_db

    def summary(self, spectrum: Spectrum, targets: Targets) -> Figures:
        """The peak-to-peak of the OSNR. It is infinite if a channel has no noise."""
        spread_db = np.ptp(spectrum.osnr_db, -1)
        return {"osnr_spread_db": np.where(np.isnan(spread_db), np.inf, spread_db)}


class Throughput(Objective):
    """Maximize the summed rate of the best transceiver mode that each channel can carry."""

    name = "throughput"
    figures = {"throughput_tbps": "throughput, Tb/s"}  # noqa: RUF012
    per_channel = False
    score_unit = "Tb/s"

    def terms(self, spectrum: Spectrum, targets: Targets) -> Float[Array, ""]:
        """The summed rate in Tb/s, with its steps rounded off by `Targets.softness_db`."""
        table, soft = targets.rate_table, targets.softness_db > 0
        spare_db = table.spare_db(jnp.nan_to_num(spectrum.gsnr_db), spectrum.signal_dbm)
        edge = jax.nn.sigmoid(spare_db / jnp.where(soft, targets.softness_db, 1))
        carried_gbps = ((spare_db >= 0) * table.rate_gbps).max(0)
        rate_gbps = jnp.where(soft, (edge * table.rise_gbps).sum(0), carried_gbps)
        return (spectrum.lit * rate_gbps).sum() / 1e3

    def term_per_db(self, linearize: Linearize, given: Spectrum, targets: Targets) -> float:
        """The Shannon capacity in Tb/s that one dB more GSNR gives."""
        return _POLARIZATIONS / to_db(2.0) * targets.baud_gbd[targets.counted].sum() / 1e3

    def summary(self, spectrum: Spectrum, targets: Targets) -> Figures:
        """The summed rate in Tb/s, if the link states modes."""
        table = targets.rate_table
        if not table.needs.required_db.any():
            return {}
        rates_gbps = table.carried_gbps(spectrum.gsnr_db, spectrum.signal_dbm, targets.launch_dbm)
        return {"throughput_tbps": rates_gbps.max(-2).sum(-1) / 1e3}

    def prepared(self, targets: Targets, given: Spectrum) -> tuple[Objective, Targets]:
        """Raise `InputError` unless the link states a mode that fits its channels."""
        if targets.rate_table.needs.required_db.any() and not targets.rate_table.rise_gbps.any():
            raise InputError(
                "`throughput` needs modes that fit the channels, but every mode is ruled out by "
                "its symbol rate or by the line's dispersion, PMD or PDL. `evaluate` says which."
            )
        if not targets.rate_table.rise_gbps.any():
            raise InputError(
                "`throughput` needs modes that fit the channels. State them under [receiver], as "
                'in modes = [{ name = "400G", rate_gbps = 400, required_gsnr_db = 17.3 }].'
            )
        return self, targets.without_mode()

    def smoothed(self, targets: Targets) -> Targets:
        """The targets with each step of the rate rounded off as narrowly as a search can follow."""
        return targets._replace(softness_db=SOFTNESS_STEPS_DB[-1])


OBJECTIVES: dict[str, Objective] = {
    one.name: one for one in (Flat(), MinGsnr(), Capacity(), EqualOsnr(), Throughput())
}
FIGURES = {key: label for one in OBJECTIVES.values() for key, label in one.figures.items()}
"""The label of every figure that a summary may hold."""


def choose_objective(objective: str | Callable[..., Any]) -> Objective:
    """A built-in objective by name, or the user's function, whose least value is maximized."""
    if callable(objective):
        return CustomObjective(objective)
    name = str(objective).lower().replace("_", "-")
    if name not in OBJECTIVES:
        raise InputError(f"unknown objective `{objective}`. {suggest(name, OBJECTIVES)}")
    return OBJECTIVES[name]


def built_in_terms(
    index: Int[Array, ""], spectrum: Spectrum, targets: Targets
) -> Float[Array, " channels"]:
    """The terms of one of `OBJECTIVES`, chosen at run time so that they share compiled code.

    A single term is repeated for every channel.
    """
    # The objectives that are not chosen would turn an infinite ratio into a gradient of NaN.
    osnr_db, gsnr_db = (
        jnp.minimum(db, _NOISELESS_DB) for db in (spectrum.osnr_db, spectrum.gsnr_db)
    )
    spectrum = spectrum._replace(osnr_db=osnr_db, gsnr_db=gsnr_db)
    terms = (objective.terms(spectrum, targets) for objective in OBJECTIVES.values())
    return jax.lax.select_n(index, *jnp.broadcast_arrays(*terms))


def figures(spectrum: Spectrum, targets: Targets) -> dict[str, Float[np.ndarray, "*draws"]]:
    """The figures of every objective for received spectra, over the channels with traffic."""
    spectrum = Spectrum(*(np.asarray(values, float)[..., targets.counted] for values in spectrum))
    targets = targets.of_counted()
    with np.errstate(invalid="ignore"):  # Noise that is absent reads as infinite.
        found = [objective.summary(spectrum, targets) for objective in OBJECTIVES.values()]
    return {key: value for summary in found for key, value in summary.items()}
