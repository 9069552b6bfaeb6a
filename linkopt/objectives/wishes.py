"""The numbers of a link that objectives depend on."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from linkopt.cascade.link import Link
from linkopt.objectives.modes import Stairs
from linkopt.physics.light import Spectrum
from linkopt.spec.parts import sample
from linkopt.spec.sections import even_density_db


class Wishes(NamedTuple):
    """A pytree, so that a change of wishes compiles nothing."""

    counted: Bool[np.ndarray, " channels"]
    """The channels that carry traffic: neither dark nor idle."""
    required_gsnr_db: Float[np.ndarray, " channels"]
    target_shape_db: Float[np.ndarray, " channels"]
    baud_gbd: Float[np.ndarray, " channels"]
    stairs: Stairs
    rounding_db: float = 0.0
    """The GSNR that putting the launch on its steps may cost."""
    softness_db: float = 0.0
    """The width of each stair's edge."""
    full_load: Spectrum | None = None
    """Where channels are dark by chance: the expected link's spectrum with all of them lit."""
    constants: tuple[np.ndarray, ...] = ()
    """The arrays that a user's function reads."""

    @classmethod
    def of(cls, link: Link) -> "Wishes":
        receiver, frequency_thz, baud_gbd = link.receiver, link.frequency_thz, link.baud_gbd
        shape = receiver.target_shape_db
        return cls(
            counted=link.loading.counted,
            required_gsnr_db=sample(receiver.required_gsnr_db or 0.0, frequency_thz),
            target_shape_db=even_density_db(baud_gbd)
            if shape is None
            else sample(shape, frequency_thz),
            baud_gbd=baud_gbd,
            stairs=Stairs.of(receiver, baud_gbd),
            rounding_db=(link.launch.step_db or 0.0) / 2,
        )

    def of_counted(self) -> "Wishes":
        """The wishes for the counted channels alone."""
        counted = self.counted
        stairs = Stairs(*(rows[:, counted] for rows in self.stairs))
        return Wishes(*(row[counted] for row in self[:4]), stairs)  # type: ignore[call-arg]
