"""Choosing how much of a link's settings a network can take without harming its other services."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from edfa_jax.progress import counted
from edfa_jax.units import total_dbm
from linkopt.elements import Equalizer
from linkopt.formats.gnpy.blending import WHOLE, Shares, blended, settings_of
from linkopt.formats.gnpy.design import AGREEMENT_DB
from linkopt.formats.gnpy.lines import GnpyLine, is_roadm, lines_along
from linkopt.formats.gnpy.services import Comb, Services, spectral_information
from linkopt.formats.gnpy.settings import NetworkSettings, OperatingPoint

ALLOWED_LOSS_DB = 0.09
"""The most that a service may lose on any one line while the settings are chosen.

It leaves 0.01 dB of the promised 0.1 dB for rounding, and for noise compounding on a long route.
"""
_BISECTIONS = 4
"""A share is found to a sixteenth. A judgment: every further step checks all services again."""
_OFFSET_SHARES = (1, 0.5, 0)
"""The fractions of the offsets' shape and mean that are tried in the spectrum file.

A judgment: each pair costs one propagation.
"""
_ROUNDING = 1e-4
"""A relative difference in noise too small to prefer one setting to another. A judgment."""


class SharedPath:
    """A link on a path whose lines carry other services too.

    The link's offsets from the ROADMs' targets have a mean and a shape. GNPy's planner reads only
    the targets, so each degree's target takes the mean, and the spectrum file keeps the shape.

    Args:
        point: The link.
        path: Its elements in the designed network.
        wanted: Its settings of amplifiers and pumps.
        services: The services that must not lose.
    """

    def __init__(
        self, point: OperatingPoint, path: list[Any], wanted: NetworkSettings, services: Services
    ) -> None:
        self.designed = lines_along(path)
        self.shares = [WHOLE] * len(self.designed)
        self._wanted, self._services = wanted, services
        self._counted = point.link.loading.counted[point.lit]
        channels = (point.center_hz, point.baud_gbd * 1e9, point.slot_hz, point.launch_dbm)
        self._comb = Comb(*channels, offset_db=0, raman=point.link.physics.raman)
        self._raised_db = [0.0] * len(self.designed)
        self._shapes_db = {}
        for index, line in enumerate(self.designed):
            # The target of a drop port stays, and with it the power that receivers get.
            if is_roadm(line.start) and (line.parts or is_roadm(line.end)):
                self._raised_db[index], self._shapes_db[index] = self._offsets_db(point, line)
        shapes_db = list(self._shapes_db.values()) or [np.zeros(len(point.center_hz))]
        self._common_shape_db = np.mean(shapes_db, axis=0)
        self.lines = [self._blended(index, WHOLE) for index in range(len(self.designed))]

    def limit(self) -> None:
        """Keep all the settings if no service loses. Otherwise keep those that help and are safe.

        From the design, each line in turn takes each kind of change as far as bisection finds that
        no service loses and the link's own worst channel gains.
        """
        if self._is_harmless(self.designed, self.lines):
            return
        self.lines, self.shares = list(self.designed), [Shares()] * len(self.designed)
        for index in counted("Lines set", range(len(self.lines)), len(self.lines)):
            for kinds in [*([kind] for kind in Shares._fields), Shares._fields]:
                self._advance(index, kinds)

    def restore(self, line: GnpyLine) -> bool:
        """Take back the changes of a line, or else of the nearest before it that has any.

        Returns:
            Whether there was one.
        """
        last = self.designed.index(line) if line in self.designed else -1
        for index in range(last, -1, -1):
            if any(self.shares[index]):
                self.lines[index], self.shares[index] = self.designed[index], Shares()
                return True
        return False

    def limited(self) -> list[str]:
        """The elements that do not have the link's settings, by their `uid`."""
        whole = [self._blended(index, WHOLE) for index in range(len(self.designed))]
        wanted, taken = settings_of(whole), settings_of(self.lines)
        uids = [uid for uid, degree in wanted.degrees.items() if degree != taken.degrees[uid]]
        uids += [key[0] for key, it in wanted.operational.items() if it != taken.operational[key]]
        for index, shape_db in self._shapes_db.items():
            if abs(shape_db - self._common_shape_db).max() > AGREEMENT_DB:
                uids.append(self.designed[index].start.uid)
        return list(dict.fromkeys(uids))

    def offset_db(self) -> np.ndarray:
        """GNPy's `delta_pdb` for the link's channels, on the lines as they are set now.

        Where the lines took only a part of the settings, it is the mix of the offsets' shape and of
        their remaining mean that is best for the link's worst channel.
        """
        shape_db = self._common_shape_db
        if not self._shapes_db or not self.limited():
            return shape_db
        rest_db = np.mean(
            [self._raised_db[i] * (1 - self.shares[i].target) for i in self._shapes_db]
        )
        choices = [a * shape_db + b * rest_db for a, b in product(_OFFSET_SHARES, repeat=2)]
        return min(
            choices, key=lambda db: self._noise(self.lines, replace(self._comb, offset_db=db))
        )

    def _offsets_db(self, point: OperatingPoint, line: GnpyLine) -> tuple[float, np.ndarray]:
        """How far the link sets a degree above the design's target: its mean, and its shape."""
        light = spectral_information(self._comb, point.launch_dbm)
        target_dbm = line.start.get_per_degree_power(line.egress, light)
        given_dbm = wanted_dbm = np.broadcast_to(target_dbm, point.launch_dbm.shape)
        for index, element in enumerate(point.link.elements):
            if isinstance(element, Equalizer) and element.name == line.start.uid:
                wanted_dbm = point.target_dbm(index)
        raised_db = round(float(total_dbm(wanted_dbm) - total_dbm(given_dbm)), 4)
        return raised_db, wanted_dbm - given_dbm - raised_db

    def _advance(self, index: int, kinds: Sequence[str]) -> None:
        """Take these kinds of change on one line as far as is safe and helps, by bisection.

        `kinds` names fields of `Shares`. The whole change is tried first.
        """
        start, low, high, step = self.shares[index], 0.0, 1.0, 1.0
        for _ in range(_BISECTIONS + 1):
            further = {kind: step + (1 - step) * getattr(start, kind) for kind in kinds}
            shares, lines = start._replace(**further), list(self.lines)
            lines[index] = self._blended(index, shares)
            ratio = self._noise(lines, self._comb) / self._noise(self.lines, self._comb)
            if ratio < 1 - _ROUNDING and self._is_harmless([self.designed[index]], lines):
                self.lines, self.shares[index], low = lines, shares, step
            else:
                high = step
            if low == high:
                return
            step = (low + high) / 2

    def _blended(self, index: int, shares: Shares) -> GnpyLine:
        """The path's line at this index, with these shares of the link's changes."""
        return blended(self.designed[index], self._raised_db[index], self._wanted, shares)

    def _is_harmless(self, judged: list[GnpyLine], lines: list[GnpyLine]) -> bool:
        """Whether no service loses too much on the `judged` lines, with the path set to `lines`."""
        losses_db = self._services.losses_db(judged, {line.name: line for line in lines})
        return all(loss_db <= ALLOWED_LOSS_DB for loss_db in losses_db)

    def _noise(self, lines: list[GnpyLine], comb: Comb) -> float:
        """The noise of the link's worst channel, over its signal."""
        return float(self._services.noise(comb, lines)[self._counted].max())
