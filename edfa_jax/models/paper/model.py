"""The network of Da Ros, de Moura and Yankov (ECOC 2020, arXiv 2009.05326), sized to the grid.

It knows no unit, no tilt and no channel between those it was trained on.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Float

from edfa_jax.data.measurements import CHUNK_RECORDS, Measurements
from edfa_jax.errors import InputError
from edfa_jax.inference.sampling import Sampler
from edfa_jax.models.base import MAX_SHAPE_DISTANCE, Array, Drive, Estimate, GainModel, Info
from edfa_jax.models.paper.guarded import GuardedResponse
from edfa_jax.models.paper.shapes import COMPONENTS, TrainedShapes, shape_db
from edfa_jax.models.pump import PumpLaw
from edfa_jax.units import namespace, to_db, to_linear, total_dbm

HIDDEN = (256, 128)
"""The widths of the hidden layers, as published."""
DARK_DB = -40.0
"""What the network is told of a dark channel, relative to the peak. Our choice: far below the
weakest lit channel of a shaped spectrum."""
ON_GRID_THZ = 0.005
"""A channel this close to one of the network's is that one. A judgment: a tenth of a 50 GHz
slot."""
ERROR_SAMPLES = 128
"""How many held-out error spectra a model keeps: as many as other models keep draws."""


class PaperNetwork(nn.Module):
    """Spectrum below its peak and two total powers in; spectrum below its peak out."""

    @nn.compact
    def __call__(self, inputs: jax.Array) -> jax.Array:
        channels = inputs.shape[-1] - 2
        for width in HIDDEN:
            inputs = nn.relu(nn.Dense(width, precision="highest")(inputs))
        return nn.Dense(channels, precision="highest")(inputs)


def layer_shapes(channels: int) -> dict[str, tuple[int, ...]]:
    """The shape of each of the network's arrays, by its name in a file."""
    shapes: dict[str, tuple[int, ...]] = {}
    for index, sizes in enumerate(pairwise((channels + 2, *HIDDEN, channels))):
        shapes |= {f"Dense_{index}.kernel": sizes, f"Dense_{index}.bias": sizes[1:]}
    return shapes


def shape_arrays(shapes: TrainedShapes) -> dict[str, Any]:
    """The fields under their names in a file."""
    return {f"shapes.{name}": field for name, field in shapes._asdict().items()}


class TotalOutput(NamedTuple):
    """How a setting becomes the total output, which the network takes as an input."""

    pump: PumpLaw | None
    setpoint_offset_db: Any

    @classmethod
    def of(cls, info: Info) -> "TotalOutput":
        """That of a model, with the median setpoint offset of its units."""
        offsets_db = [own.setpoint_offset_db for own in info.coverage.values()]
        known_db = [offset for offset in offsets_db if offset is not None] or [0.0]
        return cls(info.pump_law, np.array(np.median(known_db), np.float32))

    def output_dbm(self, drive: Drive, input_dbm: Any) -> Any:
        """The total output that a drive's setting gives, for its total input."""
        xp, gain_db = namespace(input_dbm), drive.setting_db
        if self.pump is not None:
            pumped_db = self.pump.gain_db(to_linear(input_dbm), drive.setting_db)
            gain_db = xp.where(drive.constant_pump, pumped_db, gain_db)
        held_dbm = drive.setting_db - self.setpoint_offset_db
        return xp.where(drive.constant_power, held_dbm, input_dbm + gain_db)


def network_inputs(drive: Drive, total: TotalOutput) -> Float[Array, "*batch channels+2"]:
    """The paper's inputs: the spectrum in dB below its peak, the total input and the total
    output."""
    xp = namespace(drive.input_mw)
    input_dbm = to_db(drive.input_mw + 1e-12)
    below_db = xp.maximum(input_dbm - input_dbm.max(-1, keepdims=True), DARK_DB)
    total_in_dbm = total_dbm(input_dbm)
    total_out_dbm = total.output_dbm(drive, total_in_dbm)
    return xp.concatenate([below_db, total_in_dbm[..., None], total_out_dbm[..., None]], axis=-1)


@struct.dataclass
class PaperResponse:
    """The plain network on some of its channels, with its output scaled to the set total.

    Its `terms` are an error spectrum to add, which is zero at the best estimate.
    """

    params: Any
    columns: Any
    """Where the channels lie on the network's grid."""
    total: TotalOutput

    def gain_db(self, terms: Any, drive: Drive) -> Any:
        """The gain per channel: the network's output shape, scaled to the total that was set."""
        input_mw = jnp.asarray(drive.input_mw)
        inputs = network_inputs(drive._replace(input_mw=self.on_own_grid(input_mw)), self.total)
        answer_db = jnp.asarray(PaperNetwork(parent=None).apply({"params": self.params}, inputs))
        answer_db = answer_db[..., self.columns] + jnp.broadcast_to(terms, input_mw.shape)
        lit = input_mw > 0
        output_dbm = answer_db + (inputs[..., -1] - total_dbm(answer_db, lit))[..., None]
        return jnp.where(lit, output_dbm - to_db(input_mw + 1e-12), 0.0)

    def noise_figure_db(self, terms: Any, drive: Drive) -> Any:
        return jnp.zeros_like(drive.input_mw)

    def on_own_grid(self, input_mw: Any) -> Any:
        """The input on all of the network's channels, with zero on those that are not in use."""
        grid = jnp.zeros((*input_mw.shape[:-1], len(self.params["Dense_2"]["bias"])))
        return grid.at[..., self.columns].add(input_mw)


_gain_db = jax.jit(PaperResponse.gain_db)


class PaperModel(GainModel):
    """A trained `paper` network.

    Besides the layers, it keeps a sample of held-out error spectra as its uncertainty, and the
    input shapes that it was trained on.
    """

    structured = False
    blind_to = ("unit", "tilt")

    @property
    def trained_shapes(self) -> TrainedShapes | None:
        """The shapes that it learned, or None for a file of format 1, which did not record them."""
        shapes = TrainedShapes(*(self.arrays[f"shapes.{name}"] for name in TrainedShapes._fields))
        return shapes if shapes.reach_db.any() else None

    @property
    def has_trained_shapes(self) -> bool:
        return self.trained_shapes is not None

    @property
    def weight_names(self) -> Sequence[str]:
        return list(layer_shapes(0))

    def shapes(self) -> dict[str, tuple[int, ...]]:
        channels = len(self.info.frequency_thz)
        shapes = layer_shapes(channels) | shape_arrays(TrainedShapes.sizes(channels))
        shapes |= {
            "errors_db": (ERROR_SAMPLES, channels),
            "std_db": (channels,),
            "passed": (COMPONENTS + 1,),
        }
        return super().shapes() | shapes

    def response(self, frequency_thz: np.ndarray) -> PaperResponse:
        return PaperResponse(self.params, self.columns(frequency_thz), TotalOutput.of(self.info))

    def link_response(self, frequency_thz: np.ndarray) -> GuardedResponse:
        """The network as links use it, falling back to a fixed ripple on unfamiliar inputs."""
        columns, on_grid = self._nearest(frequency_thz)
        network = PaperResponse(self.params, columns, TotalOutput.of(self.info))
        mean_db = self.arrays["baseline_ripple_db"].mean(0)
        ripple_db = np.interp(frequency_thz, self.info.frequency_thz, mean_db).astype(np.float32)
        return GuardedResponse(
            network, on_grid, ripple_db, self.trained_shapes, self.arrays["passed"]
        )

    def terms(self, frequency_thz: np.ndarray, units: Sequence[str | None]) -> np.ndarray:
        for unit in filter(None, units):
            self.check_unit(unit)
        return np.zeros((len(units), len(frequency_thz)), np.float32)

    def draw_terms(
        self, frequency_thz: np.ndarray, units: Sequence[str | None], sampler: Sampler
    ) -> np.ndarray:
        """Each draw adds one of the saved error spectra, picked at random, to all units."""
        rows = sampler.rng.integers(ERROR_SAMPLES, size=sampler.count)
        errors_db = self.arrays["errors_db"][rows][:, None, self._nearest(frequency_thz)[0]]
        return self.terms(frequency_thz, units) + errors_db

    def read_gain_db(self, data: Measurements, unit: str | None) -> np.ndarray:
        response, parts = self.response(data.frequency_thz), []
        for chunk in data.chunks():
            rows = np.arange(CHUNK_RECORDS) % len(chunk)  # one shape, so one compile
            parts.append(np.asarray(_gain_db(response, 0.0, Drive.of(chunk[rows])))[: len(chunk)])
        return np.concatenate(parts)

    def estimate(self, data: Measurements, unit: str | None) -> Estimate:
        """The network's gain, with a deviation that grows on unfamiliar settings and shapes."""
        gain_db = self.read_gain_db(data, unit)
        std_db = self.arrays["std_db"][self.columns(data.frequency_thz)]
        excursion_std_db = 0.1 * self.info.excursion_db(data)[:, None]
        # On an unfamiliar shape, all that the gain departs from flat may be error.
        departure_db2 = (shape_db(gain_db, data.lit) ** 2).sum(1) / data.lit.sum(1)
        unfamiliar_std_db = (self.shape_distance(data) > MAX_SHAPE_DISTANCE) * np.sqrt(
            departure_db2
        )
        return Estimate(
            gain_db, np.hypot(std_db, np.hypot(excursion_std_db, unfamiliar_std_db[:, None]))
        )

    def shape_distance(self, data: Measurements) -> np.ndarray:
        """How far each input lies from the trained shapes, which lie within 1."""
        if self.trained_shapes is None:
            return super().shape_distance(data)
        input_mw = np.zeros((len(data), len(self.info.frequency_thz)))
        columns = self._nearest(data.frequency_thz)[0]
        np.add.at(input_mw.T, columns, Drive.of(data).input_mw.T)
        return self.trained_shapes.distance(to_db(input_mw + 1e-12), input_mw > 0)

    def columns(self, frequency_thz: np.ndarray) -> np.ndarray:
        """Where channels lie on the network's grid."""
        self.check_band(frequency_thz)
        return self._nearest(frequency_thz)[0]

    def check_band(self, frequency_thz: np.ndarray, unit: str | None = None) -> None:
        """Raise unless every channel lies in the band, and on the network's grid too."""
        super().check_band(frequency_thz, unit)
        columns, on_grid = self._nearest(frequency_thz)
        on_grid[1:] &= np.diff(columns) != 0
        if not on_grid.all():
            raise InputError(
                f"the channel at {frequency_thz[~on_grid][0]:.4f} THz is not on the grid that this "
                "`paper` model was trained on. Use that grid, or another architecture."
            )

    def _nearest(self, frequency_thz: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The nearest of the network's channels to each frequency, and whether it is close
        enough."""
        distance_thz = np.abs(np.subtract.outer(frequency_thz, self.info.frequency_thz))
        return distance_thz.argmin(1).astype(np.int32), distance_thz.min(1) <= ON_GRID_THZ
