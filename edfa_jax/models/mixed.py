"""A model whose units are of several makes. `adapt` makes one when a unit does not fit its make."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from edfa_jax.data.measurements import Measurements
from edfa_jax.errors import InputError
from edfa_jax.inference.sampling import Sampler
from edfa_jax.models import registry
from edfa_jax.models.base import Estimate, GainModel, Response, Terms


class MixedModel(GainModel):
    """Each make is a model of its own, and `make_of` gives the one that answers for a unit.

    The first make is the one that the model was trained on, and answers for unmeasured units. Its
    arrays keep their names; those of the others begin with `make_2.`, `make_3.` and so on.
    """

    @cached_property
    def makes(self) -> tuple[GainModel, ...]:
        """Each make as a model of its own."""
        makes = []
        for index, info in enumerate(self.info.makes):
            arrays = {
                name.removeprefix(_prefix(index)): array
                for name, array in self.arrays.items()
                if (name.startswith(_prefix(index)) if index else not name.startswith("make_"))
            }
            makes.append(registry.find(info.architecture).open(info, arrays))
        return tuple(makes)

    def make_of(self, unit: str | None) -> GainModel:
        if unit is None:
            return self.makes[0]
        self.check_unit(unit)
        return self.makes[self.info.make_index[unit]]

    @property
    def weight_names(self) -> Sequence[str]:
        makes = enumerate(self.makes)
        return [_prefix(index) + name for index, make in makes for name in make.weight_names]

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {
            _prefix(index) + name: shape
            for index, make in enumerate(self.makes)
            for name, shape in make.shapes().items()
        }

    def estimate(self, data: Measurements, unit: str | None) -> Estimate:
        return self.make_of(unit).estimate(data, unit)

    def response(self, frequency_thz: np.ndarray) -> Response:
        raise _ask_one_make()

    def terms(self, frequency_thz: np.ndarray, units: Sequence[str | None]) -> Terms:
        raise _ask_one_make()

    def draw_terms(
        self, frequency_thz: np.ndarray, units: Sequence[str | None], sampler: Sampler
    ) -> Terms:
        raise _ask_one_make()


def split(model: GainModel) -> tuple[list[GainModel], dict[str, int]]:
    """Any model's makes, and each unit's place among them."""
    if isinstance(model, MixedModel):
        return list(model.makes), dict(model.info.make_index)
    return [model], dict.fromkeys(model.info.units, 0)


def join(makes: Sequence[GainModel], make_index: Mapping[str, int]) -> GainModel:
    """Undo `split`. A make that no longer answers for any unit is left out."""
    make_of = {unit: makes[index] for unit, index in make_index.items()}
    makes = [make for make in makes if make in make_of.values()]
    first = makes[0]
    if len(makes) == 1:
        return first
    described = {
        "units": tuple(make_of),
        "coverage": {unit: make.info.covered(unit) for unit, make in make_of.items()},
        "simulated": any(make.info.simulated for make in makes),
        "makes": tuple(make.info for make in makes),
        "make_index": {unit: makes.index(make) for unit, make in make_of.items()},
    }
    arrays = {
        _prefix(index) + name: array
        for index, make in enumerate(makes)
        for name, array in make.arrays.items()
    }
    return MixedModel(first.info.model_copy(update=described), arrays)


def _prefix(index: int) -> str:
    """How the names of a make's arrays begin."""
    return f"make_{index + 1}." if index else ""


def _ask_one_make() -> InputError:
    """The error for a call that only a single make can answer."""
    return InputError(
        "the model holds several makes of amplifier, each with its own weights. Ask "
        "`model.make_of(unit)` instead."
    )
