"""A link's numbers and its models' weights as one pytree, and what changing them means."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from edfa_jax.errors import InputError, located, suggest
from edfa_jax.models.base import Make
from linkopt.cascade.layout import Layout, Stack, stack_numbers
from linkopt.cascade.loop import BySlot, Line
from linkopt.elements import Element
from linkopt.elements.block import ElementContext
from linkopt.physics.arrays import Array, to_device

MODELS = "models"

Parameters = Mapping[str, Mapping[str, Any]]
"""By type of element and by key, an array with a row for each such element. Under `MODELS`, the
weights of each model by its name."""


class Change(NamedTuple):
    """Changed parameters as compiled code takes them."""

    values: list[Array]
    given: list[Array]
    wires: BySlot
    fields: BySlot

    def applied(self, line: Line) -> Line:
        offsets = [jnp.ravel(new - old) for new, old in zip(self.values, self.given, strict=True)]
        line = line.replaced(self.fields)
        return line.shifted(jnp.concatenate(offsets), self.wires) if offsets else line


class Catalog:
    """The parameters of a link, and where each of them lies."""

    def __init__(self, contexts: Sequence[ElementContext]) -> None:
        self._contexts = contexts
        self._numbers = [context.element.numbers(context) for context in contexts]
        self._wires: dict[Any, BySlot] = {}
        self.groups: dict[str, list[ElementContext]] = {}
        for context in contexts:
            self.groups.setdefault(context.element.type, []).append(context)

    @cached_property
    def models(self) -> dict[str, Make]:
        """Each model under its bundled name or its file's, numbered where two share one."""
        models: dict[str, Make] = {}
        for make, context in {
            context.make: context for context in self._contexts if context.make
        }.items():
            reference = context.element.model
            stem = "model" if isinstance(reference, Make) else Path(reference).stem
            names = (stem, *(f"{stem}-{number + 2}" for number in range(len(models))))
            models[next(name for name in names if name not in models)] = make
        return models

    @cached_property
    def arrays(self) -> dict[str, dict[str, jax.Array]]:
        """The elements' numbers, with curves on the channels."""

        def on_channels(context: ElementContext) -> dict[str, Any]:
            return {
                key: context.grid.on_channels(value) if context.element.is_curve(key) else value
                for key, value in self._numbers[context.position].items()
            }

        rows = {name: list(map(on_channels, contexts)) for name, contexts in self.groups.items()}
        return to_device({name: stack_numbers(numbers) for name, numbers in rows.items()})

    def parameters(self) -> dict[str, dict[str, Any]]:
        """All of them, in new dictionaries."""
        weights = to_device({name: make.params for name, make in self.models.items()})
        return {name: dict(arrays) for name, arrays in self.arrays.items()} | {MODELS: weights}

    def change(self, parameters: Parameters, layout: Layout) -> Change:
        """What turns the layout's line into one with these parameters."""
        values, makes = self._checked(parameters), self._makes(parameters)
        names = tuple(values)
        if (layout, names) not in self._wires:
            self._wires[layout, names] = to_device(layout.wires(self._indices(names)))

        def learned(stack: Stack) -> dict[str, Any]:
            if not any(context.make in makes for run in stack.runs for context in run):
                return {}
            runs = [[s._replace(make=makes.get(s.make, s.make)) for s in run] for run in stack.runs]
            return stack.block.learned(runs)

        given = [self.arrays[group][key] for group, key in names]
        wires = self._wires[layout, names]
        return Change(list(values.values()), given, wires, layout.fields(learned))

    def elements(self, parameters: Parameters, source: str) -> list[Element]:
        """The elements that state these parameters."""
        values = self._checked(parameters)
        changes = [
            np.subtract(x, self.arrays[g][key], dtype=float) for (g, key), x in values.items()
        ]
        offsets = np.concatenate([[], *map(np.ravel, changes)])
        shifts: list[dict[str, np.ndarray]] = [{} for _ in self._contexts]
        for (place, key), index in self._indices(tuple(values)).items():
            if offsets[index].any():
                shifts[place][key] = offsets[index]
        makes = {
            make: changed
            for make, changed in self._makes(parameters).items()
            if not jax.tree.all(jax.tree.map(np.array_equal, make.params, changed.params))
        }
        elements = []
        for context, shift in zip(self._contexts, shifts, strict=True):
            with located(f"{source}, {context.label}"):
                element = context.element.shifted(context, shift) if shift else context.element
            elements.append(
                element.replace(model=makes[context.make]) if context.make in makes else element
            )
        return elements

    def _checked(self, parameters: Parameters) -> dict[tuple[str, str], Array]:
        """The elements' arrays by (type, key), each in the shape of the given one."""
        values = {}
        _check_keys(parameters, [*self.arrays, MODELS], "parameters")
        for group in sorted(parameters.keys() - {MODELS}):
            _check_keys(parameters[group], self.arrays[group], f'parameters["{group}"]')
            for key in sorted(parameters[group]):
                value, given = parameters[group][key], self.arrays[group][key]
                value = value if isinstance(value, jax.Array) else np.asarray(value, given.dtype)
                if value.shape not in ((), given.shape, (len(given), 1)[: given.ndim]):
                    raise InputError(
                        f'`parameters["{group}"]["{key}"]` has the shape {value.shape}, not '
                        f"{given.shape}: a row for each {group}. For a batch, use `jax.vmap`."
                    )
                values[group, key] = value
        return values

    def _makes(self, parameters: Parameters) -> dict[Any, Make]:
        """The changed version of each model whose weights are among the parameters."""
        weights, makes = parameters.get(MODELS, {}), {}
        _check_keys(weights, self.models, f'parameters["{MODELS}"]')
        for name, params in weights.items():
            make = self.models[name]
            with located(f'parameters["{MODELS}"]["{name}"]'):
                makes[make] = make.with_params(params)
        return makes

    def _indices(self, names: Sequence[tuple[str, str]]) -> dict[tuple[int, str], np.ndarray]:
        """Where each element's numbers lie once the named arrays are laid end to end."""
        indices, start = {}, 0
        for group, key in names:
            given = self.arrays[group][key]
            rows, start = start + np.arange(given.size).reshape(given.shape), start + given.size
            for context, row in zip(self.groups[group], rows, strict=True):
                if (value := self._numbers[context.position].get(key)) is not None:
                    own = row[*map(slice, np.shape(value)), ...]
                    indices[context.position, key] = (
                        context.grid.on_bins(row) if context.element.is_curve(key) else own
                    )
        return indices


def _check_keys(stated: Any, known: Any, name: str) -> None:
    if not isinstance(stated, Mapping):
        raise InputError(f"`{name}` must be a dictionary, as in `link.parameters`.")
    for key in stated.keys() - set(known):
        raise InputError(f"`{name}` has the unknown key `{key}`. {suggest(str(key), known)}")
