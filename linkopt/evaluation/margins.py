"""The mode that each channel carries, with its margin line by line, its limit and its BER."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from edfa_jax.errors import Diagnostic
from linkopt.cascade.link import Link
from linkopt.cascade.propagation import Propagation, propagate_given
from linkopt.objectives.budget import Budget, ber_curve, budgets
from linkopt.objectives.modes import Needs, RateTable, best_modes
from linkopt.physics import ber
from linkopt.physics.arrays import PerChannel
from linkopt.physics.light import Spectrum
from linkopt.spec.modulation import Moments, most_gaussian
from linkopt.spec.transceiver import Mode, to_01nm_db

_ROUNDS = 4
"""Modes and formats are tried against each other so often. Two rounds settle most links."""
_UNITS = {"dispersion": "ps/nm", "pmd": "ps", "pdl": "dB"}


def with_formats_of_modes(link: Link) -> tuple[Link, Propagation]:
    """The link with the format of the mode that each channel carries, and what it then delivers.

    A link starts from the most disturbing format that each channel might have. Its modes then give
    milder formats, under which faster modes may be carried, and so on. No channel ever carries a
    mode that disturbs more than the format that it was sent with.
    """
    best = trial = link, propagate_given(link)
    modes = link.receiver.modes
    if link.channels.modulation is not None or len({mode.modulation for mode in modes}) < 2:
        return best
    for _ in range(_ROUNDS):
        sent, seen = trial
        table = RateTable.of(sent)
        index = _picked(table.index, _rows(table, sent, seen.received)[0])
        formats = tuple(
            own if ase else most_gaussian([modes[each].modulation])
            for each, own, ase in zip(index, link.formats, ~link.loading.counted, strict=True)
        )
        if formats == sent.formats:
            return trial
        higher = tuple(map(most_gaussian, zip(sent.formats, formats, strict=True)))
        if higher == sent.formats:
            best, higher = trial, formats
        sent = link.replace(channels=link.channels.replace(modulation=higher))
        trial = sent, propagate_given(sent)
    return best


def carried(link: Link, received: Spectrum) -> dict[str, Any]:
    """The fields of `Result.modes`. Channels that carry no traffic read NaN or None."""
    table, modes, counted = RateTable.of(link), link.receiver.modes, link.loading.counted
    rows, rate_gbps = _rows(table, link, received)
    needs, index, all_budgets = table.picked(rows), _picked(table.index, rows), budgets(link)
    gsnr_db, signal_dbm = received.gsnr_db, received.signal_dbm
    budget = budget_lines(needs, all_budgets, index, received)
    margin_db = needs.effective_gsnr_db(gsnr_db, signal_dbm) - needs.required_db
    margin_db = np.where(needs.works(signal_dbm, link.launch_dbm), margin_db, -np.inf)
    limits = _limits(link, table, received, rows, rate_gbps)
    titles = [modes[each].title for each in index]
    return {
        "mode": [title if rate else None for title, rate in zip(titles, rate_gbps, strict=True)],
        "rate_gbps": rate_gbps,
        "margin_db": np.where(counted, margin_db, np.nan),
        "limit": [limit if own else None for limit, own in zip(limits, counted, strict=True)],
        "budget": {"mode": titles} | {k: np.where(counted, v, np.nan) for k, v in budget.items()},
    }


def budget_lines(
    needs: Needs, all_budgets: list[Budget], index: np.ndarray, received: Spectrum
) -> dict[str, np.ndarray]:
    """The lines between each channel's GSNR and its margin, for the mode that `index` picks."""
    gsnr_db, signal_dbm = received.gsnr_db, received.signal_dbm
    with np.errstate(invalid="ignore"):  # With no noise at all, the transmitter takes none.
        transmitter_db = np.where(
            needs.own_noise != 0, gsnr_db - needs.with_own_noise_db(gsnr_db), 0
        )
    budget = {"transmitter_db": transmitter_db}
    for name in all_budgets[0].penalties_db:
        budget[f"{name}_db"] = _picked([each.penalties_db[name] for each in all_budgets], index)
    inside = needs.inside_window_db(signal_dbm) >= 0
    budget["power_db"] = np.where(inside, needs.power_penalty_db(signal_dbm), np.inf)
    budget["required_gsnr_db"] = _picked([each.required_db for each in all_budgets], index)
    return budget


def error_rates(link: Link, received: Spectrum) -> tuple[PerChannel, PerChannel]:
    """Each channel's pre-FEC BER and its Q-factor in dB. They are NaN where neither is known."""
    modes, counted, stated = link.receiver.modes, link.loading.counted, link.channels.modulation
    formats = stated if isinstance(stated, tuple) else (stated,) * len(counted)
    snr_db, required_db = np.asarray(received.gsnr_db, float), np.zeros(len(counted))
    running: list[Mode | None] = [None] * len(counted)
    if modes:
        table, found = RateTable.of(link), carried(link, received)
        index = _picked(table.index, _rows(table, link, received)[0])
        required_db, running = found["budget"]["required_gsnr_db"], [modes[x] for x in index]
        snr_db = np.where(np.isneginf(found["margin_db"]), np.nan, found["margin_db"] + required_db)
    rate, q_db = np.full((2, len(counted)), np.nan)
    keys = list(zip(running, formats, strict=True))
    for mode, name in dict.fromkeys(keys):
        own = counted & np.array([key == (mode, name) for key in keys])
        at = snr_db[own], required_db[own], link.baud_gbd[own]
        rate[own], q_db[own] = mode_error_rate(mode, (mode and mode.modulation) or name, *at)
    return rate, q_db


def unserved(link: Link, received: Spectrum, found: dict[str, Any]) -> Iterator[Diagnostic]:
    """A warning for each cause by which channels carry no mode. `found` is what `carried` gave."""
    limits = np.array(found["limit"], object)
    without = link.loading.counted & (found["rate_gbps"] == 0)
    for limit in dict.fromkeys(limits[without]):
        first, *others = np.flatnonzero(without & (limits == limit)).tolist()
        yield Diagnostic(
            "no_mode",
            f"{1 + len(others)} channel(s), the first at {link.frequency_thz[first]:g} THz, carry "
            f"none of the `modes`. {_cause(link, received, found, first)}",
        )


def mismatches(link: Link, found: dict[str, Any]) -> Iterator[Diagnostic]:
    """Warnings for what a link states that its margins leave out. `found` is `Result.modes`."""
    if link.impairments.passbands and not found:
        yield Diagnostic(
            "passbands_unused",
            "the penalty of `passband_ghz` depends on a transceiver mode, and none is stated, so "
            "the margin and the BER leave out the filtering penalty. State `modes` under "
            "[receiver].",
        )
    if not found or link.channels.modulation is None:
        return
    of_modes = {mode.title: mode.modulation for mode in link.receiver.modes}
    for title, stated in dict.fromkeys(zip(found["mode"], link.formats, strict=True)):
        if title and of_modes[title] and most_gaussian([stated, of_modes[title]]) != stated:
            yield Diagnostic(
                "modulation_differs",
                f"channels that carry {title} state a `modulation` that interferes less than that "
                "mode's. Remove it from [channels], and each takes that of its mode.",
            )


def _cause(link: Link, received: Spectrum, found: dict[str, Any], channel: int) -> str:
    """A sentence on why a channel cannot carry its least demanding mode."""
    limit, title = found["limit"][channel], found["budget"]["mode"][channel]
    line, short_db = link.impairments, link.receiver.margin_db - found["margin_db"][channel]
    if np.isfinite(short_db) and limit != "noise":
        return f"Its {limit} penalty leaves it {short_db:.2f} dB short of what {title} needs."
    if limit in _UNITS:
        values = {"dispersion": line.dispersion_ps_nm, "pmd": line.pmd_ps, "pdl": line.pdl_db}
        name = limit if limit == "dispersion" else limit.upper()
        return (
            f"Its {name} of {values[limit][channel]:.4g} {_UNITS[limit]} is too much for {title}."
        )
    return {
        "symbol rate": f"Its symbol rate of {link.baud_gbd[channel]:g} GBd is not that of {title}.",
        "filtering": f"Its filters are too narrow for {title}.",
        "received power": f"Its received power of {received.signal_dbm[channel]:.1f} dBm is "
        f"outside the window of {title}.",
        "launch power": f"Its launch power of {link.launch_dbm[channel]:.1f} dBm is outside the "
        f"range of {title}.",
        "noise": f"Its GSNR is {short_db:.2f} dB too low for {title}.",
    }[limit]


def _rows(table: RateTable, link: Link, received: Spectrum) -> tuple[np.ndarray, np.ndarray]:
    """Each channel's row of the table, and its rate. With no mode, it has its least demanding."""
    rates_gbps = table.carried_gbps(received.gsnr_db, received.signal_dbm, link.launch_dbm)
    best = best_modes(rates_gbps * link.loading.counted)
    return np.where(best, best - 1, table.least_demanding), rates_gbps.max(0) * (best > 0)


def _limits(
    link: Link, table: RateTable, received: Spectrum, rows: np.ndarray, rate_gbps: np.ndarray
) -> list[str]:
    """What keeps each channel from its next faster mode. With none faster, it is the noise."""
    all_budgets, channels = budgets(link), np.arange(len(rows))
    stated_gbps = np.array([mode.rate_gbps for mode in link.receiver.modes])[table.index]
    fits = np.array([each.fits for each in all_budgets])[table.index, channels]
    faster = fits & (stated_gbps > rate_gbps)
    rows = np.where((rate_gbps > 0) & faster.any(0), faster.argmax(0), rows)
    needs, index = table.picked(rows), _picked(table.index, rows)
    fails = {"symbol rate": ~_picked(fits, rows)}
    penalties_db = {
        name: _picked([each.penalties_db[name] for each in all_budgets], index)
        for name in all_budgets[0].penalties_db
    }
    fails |= {name: np.isinf(values) for name, values in penalties_db.items()}
    fails["launch power"] = ~needs.can_launch(link.launch_dbm)
    fails["received power"] = needs.inside_window_db(received.signal_dbm) < 0

    # Short of a broken limit, a penalty is to blame if the mode would be carried without it.
    penalties_db["received power"] = needs.power_penalty_db(received.signal_dbm)
    effective_db = needs.effective_gsnr_db(received.gsnr_db, received.signal_dbm)
    short_db = needs.required_db + table.reserve_db - effective_db
    each_db = np.array(list(penalties_db.values()))
    largest = np.array(list(penalties_db))[each_db.argmax(0)]
    otherwise = np.where((short_db > 0) & (short_db <= each_db.max(0)), largest, "noise")
    return np.select(list(fails.values()), list(fails), otherwise).tolist()


def mode_error_rate(
    mode: Mode | None,
    modulation: str | Moments | None,
    snr_db: np.ndarray,
    required_db: np.ndarray,
    baud_gbd: np.ndarray,
) -> tuple[Any, Any]:
    """The BER and Q of channels of one mode and format, at their GSNR less all penalties.

    A mode that states its `max_ber` has that BER at its required GSNR, which includes what its
    transceiver loses against theory.
    """
    if mode and (curve := ber_curve(mode)):
        rate = curve.ber_at(snr_db + to_01nm_db(baud_gbd))
        return rate, ber.q_db(rate)
    if modulation not in ber.KNOWN_FORMATS:
        return np.nan, np.nan
    if mode and mode.max_ber:
        snr_db = snr_db - required_db + ber.snr_db_at(mode.max_ber, modulation)
    return ber.ber(snr_db, modulation), ber.format_q_db(snr_db, modulation)


def _picked(by_mode: Any, rows: np.ndarray) -> np.ndarray:
    """Each channel's value from its own row of an array over modes and channels."""
    return np.asarray(by_mode)[rows, np.arange(len(rows))]
