"""How a link's numbers are addressed and changed.

A number is addressed by its element's identity and its key. Whoever changes numbers (the user,
the optimizer, a calibration or its posterior) lists their addresses in a `ParameterVector`, and
gives the forward model one vector of offsets.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from edfa_jax.errors import InputError, located, suggest
from edfa_jax.models.base import Make
from linkopt.cascade.layout import stack_numbers
from linkopt.elements import Element
from linkopt.elements.block import ElementContext
from linkopt.physics.arrays import Array, to_device

MODELS = "models"
"""The key under which `Link.parameters` holds the weights of the learned models."""

Parameters = Mapping[str, Mapping[str, Any]]
"""By type of element and by key, an array with a row for each such element. Under `MODELS`, the
weights of each model by its name."""


class Address(NamedTuple):
    """Names one number of a link, which may be a curve or a list.

    Attributes:
        element: The element's identity, as `element_ids` gives it.
        key: The number's key, such as `length_km`.
    """

    element: str
    key: str


def element_ids(elements: Sequence[Element]) -> tuple[str, ...]:
    """An identity for each element, which holds when elements of other types come or go.

    It is the element's name if no other has that. Otherwise it is its type and its number among
    the unnamed ones of that type, as in "fiber#2".
    """
    names, numbered, ids = Counter(element.name for element in elements), Counter[str](), []
    for element in elements:
        if element.name and names[element.name] == 1 and not is_numbered(element.name):
            ids.append(element.name)
        else:
            numbered[element.type] += 1
            ids.append(f"{element.type}#{numbered[element.type]}")
    return tuple(ids)


def is_numbered(identity: str) -> bool:
    """Whether an identity is a type and a number, and not a name."""
    return re.fullmatch(r"\w+#\d+", identity) is not None


class ParameterVector:
    """Some of a link's numbers, laid end to end.

    Args:
        contexts: The link's elements, by their identities.
        addresses: The numbers. One that its element lacks is passed over.
        on_bins: Whether a curve has a value for each bin of the grid, or only for each channel.
    """

    def __init__(
        self,
        contexts: Mapping[str, ElementContext],
        addresses: Iterable[Address],
        *,
        on_bins: bool = False,
    ) -> None:
        self._contexts, self._on_bins = contexts, on_bins
        self.indices: dict[Address, Int[np.ndarray, ...]] = {}
        """Where each number lies in the vector, in that number's own shape."""
        numbers: dict[str, dict[str, Any]] = {}
        values, self.size = [np.zeros(0)], 0
        for address in addresses:
            context = contexts[address.element]
            if address.element not in numbers:
                numbers[address.element] = context.element.numbers(context)
            if address.key not in numbers[address.element]:
                continue
            value = np.asarray(numbers[address.element][address.key])
            if self._is_per_channel(address):
                value = context.grid.on_channels(value)
            self.indices[address] = self.size + np.arange(value.size).reshape(value.shape)
            self.size += value.size
            values.append(value.ravel())
        self.given: Float[np.ndarray, " size"] = np.concatenate(values)
        """The values that the link states."""

    def table(self, elements: Iterable[str], key: str) -> Int[np.ndarray, "elements ..."]:
        """The indices in this vector of one key, with a row for each of some elements.

        Args:
            elements: The elements' identities.
            key: The number's key.

        Returns:
            An array (elements, ...), which is -1 where an element has no such value here.
        """
        rows = [
            {key: self.indices[address] + 1} if address in self.indices else {}
            for address in (Address(element, key) for element in elements)
        ]
        return stack_numbers(rows).get(key, np.zeros(len(rows))).astype(np.int32) - 1

    def bin_indices(self) -> dict[tuple[int, str], Int[np.ndarray, "..."]]:
        """The `indices` by element's position and key, with every curve spread over the bins."""
        found = {}
        for address, index in self.indices.items():
            context = self._contexts[address.element]
            spread = context.grid.on_bins(index) if self._is_per_channel(address) else index
            found[context.position, address.key] = spread
        return found

    def shifted_elements(self, offsets: Float[np.ndarray, " size"], source: str) -> list[Element]:
        """The link's elements with offsets added to these numbers.

        Args:
            offsets: One for each entry of the vector, (size,).
            source: The link's file, which errors name.

        Raises:
            InputError: If an element refuses its new value.
        """
        shifts: dict[int, dict[str, np.ndarray]] = {}
        for (position, key), index in self.bin_indices().items():
            if offsets[index].any():
                shifts.setdefault(position, {})[key] = offsets[index]
        elements = []
        for context in self._contexts.values():
            with located(f"{source}, {context.label}"):
                shift = shifts.get(context.position)
                element = context.element
                elements.append(element.shifted(context, shift) if shift else element)
        return elements

    def _is_per_channel(self, address: Address) -> bool:
        """Whether this vector holds one value of that number for each channel."""
        return not self._on_bins and self._contexts[address.element].element.is_curve(address.key)


class ParameterTree:
    """A link's numbers as users see them, by type of element and by key, and its models' weights.

    Args:
        contexts: The link's elements, by their identities.
    """

    def __init__(self, contexts: Mapping[str, ElementContext]) -> None:
        self._contexts = contexts
        self._vectors: dict[tuple[tuple[str, str], ...], tuple[ParameterVector, np.ndarray]] = {}
        self.ids: dict[str, list[str]] = {}
        """The identities of the elements of each type, in order."""
        for identity, context in contexts.items():
            self.ids.setdefault(context.element.type, []).append(identity)

    @cached_property
    def models(self) -> dict[str, Make]:
        """Each learned model by its bundled name or its file's stem, numbered where two share
        one.
        """
        models: dict[str, Make] = {}
        users = {context.make: context for context in self._contexts.values() if context.make}
        for make, context in users.items():
            reference = context.element.model
            stem = "model" if isinstance(reference, Make) else Path(reference).stem
            names = (stem, *(f"{stem}-{number + 2}" for number in range(len(models))))
            models[next(name for name in names if name not in models)] = make
        return models

    @cached_property
    def arrays(self) -> dict[str, dict[str, jax.Array]]:
        """The elements' numbers by type and key, with a row for each element of that type.

        A curve has a value for each channel.
        """

        def on_channels(context: ElementContext) -> dict[str, Any]:
            return {
                key: context.grid.on_channels(value) if context.element.is_curve(key) else value
                for key, value in context.element.numbers(context).items()
            }

        rows = {
            kind: [on_channels(self._contexts[identity]) for identity in identities]
            for kind, identities in self.ids.items()
        }
        return to_device({kind: stack_numbers(numbers) for kind, numbers in rows.items()})

    def parameters(self) -> dict[str, dict[str, Any]]:
        """The numbers and the weights together, in new dictionaries that the caller may change."""
        weights = to_device({name: make.params for name, make in self.models.items()})
        return {kind: dict(arrays) for kind, arrays in self.arrays.items()} | {MODELS: weights}

    def change(self, parameters: Parameters) -> tuple[ParameterVector, "ArrayChange"]:
        """Turn a user's `parameters` into what the forward model takes.

        Returns the vector of the numbers that they name, and the arrays that give its offsets.
        """
        values = self._checked(parameters)
        if (names := tuple(values)) not in self._vectors:
            self._vectors[names] = self._vector(names)
        vector, order = self._vectors[names]
        given = [self.arrays[kind][key] for kind, key in names]
        return vector, ArrayChange(list(values.values()), given, order)

    def owns(self, vector: ParameterVector) -> bool:
        """Whether a vector came from `change`, which reuses it, so its model is worth keeping."""
        return any(vector is own for own, _ in self._vectors.values())

    def changed_makes(self, parameters: Parameters) -> dict[Any, Make]:
        """For each model whose weights are in a user's `parameters`, a copy with those weights."""
        weights, makes = parameters.get(MODELS, {}), {}
        _check_keys(weights, self.models, f'parameters["{MODELS}"]')
        for name, params in weights.items():
            make = self.models[name]
            with located(f'parameters["{MODELS}"]["{name}"]'):
                makes[make] = make.with_params(params)
        return makes

    def elements(self, parameters: Parameters, source: str) -> list[Element]:
        """The link's elements, changed to state a user's `parameters`.

        Errors name `source`, the link's file.
        """
        vector, change = self.change(parameters)
        pairs = zip(change.values, change.given, strict=True)
        differences = [np.subtract(new, old, dtype=float).ravel() for new, old in pairs]
        elements = vector.shifted_elements(np.concatenate([[], *differences])[change.order], source)
        makes = {
            make: changed
            for make, changed in self.changed_makes(parameters).items()
            if not jax.tree.all(jax.tree.map(np.array_equal, make.params, changed.params))
        }
        return [
            element.replace(model=makes[context.make]) if context.make in makes else element
            for element, context in zip(elements, self._contexts.values(), strict=True)
        ]

    def _vector(self, names: Sequence[tuple[str, str]]) -> tuple[ParameterVector, np.ndarray]:
        """The vector of some arrays, each named by type and key, and its `ArrayChange.order`."""
        addresses = (Address(each, key) for kind, key in names for each in self.ids[kind])
        vector = ParameterVector(self._contexts, addresses)
        tables = [vector.table(self.ids[kind], key).ravel() for kind, key in names]
        return vector, to_device(np.flatnonzero(np.concatenate([[], *tables]) >= 0))

    def _checked(self, parameters: Parameters) -> dict[tuple[str, str], Array]:
        """The elements' arrays in a user's `parameters`, by type and key.

        Raises `InputError` for an unknown key or a wrong shape.
        """
        values = {}
        _check_keys(parameters, [*self.arrays, MODELS], "parameters")
        for kind in sorted(parameters.keys() - {MODELS}):
            _check_keys(parameters[kind], self.arrays[kind], f'parameters["{kind}"]')
            for key in sorted(parameters[kind]):
                value, given = parameters[kind][key], self.arrays[kind][key]
                value = value if isinstance(value, jax.Array) else np.asarray(value, given.dtype)
                if value.shape not in ((), given.shape, (len(given), 1)[: given.ndim]):
                    raise InputError(
                        f'`parameters["{kind}"]["{key}"]` has the shape {value.shape}, not '
                        f"{given.shape}: a row for each {kind}. For a batch, use `jax.vmap`."
                    )
                values[kind, key] = value
        return values


class ArrayChange(NamedTuple):
    """The arrays of a user's `parameters` beside the link's own.

    They are subtracted only inside compiled code, since the user's may be traced.

    Attributes:
        values: The user's arrays.
        given: The link's own, in the same order.
        order: Which entries of those arrays, laid end to end, are numbers and not padding.
    """

    values: list[Array]
    given: list[Array]
    order: Int[Array, " size"]

    def offsets(self) -> Float[Array, " size"] | None:
        """The offsets for the `ParameterVector` that came with it, or None if there are none."""
        differences = [jnp.ravel(a - b) for a, b in zip(self.values, self.given, strict=True)]
        return jnp.concatenate(differences)[self.order] if differences else None


def _check_keys(stated: Any, known: Any, name: str) -> None:
    """Raise `InputError` unless `stated` is a dictionary of `known` keys. Errors call it `name`."""
    if not isinstance(stated, Mapping):
        raise InputError(f"`{name}` must be a dictionary, as in `link.parameters`.")
    for key in stated.keys() - set(known):
        raise InputError(f"`{name}` has the unknown key `{key}`. {suggest(str(key), known)}")
