"""The elements that a line is made of. Importing a kind makes it known to link files."""

from linkopt.elements.amplifier.element import Amplifier as Amplifier
from linkopt.elements.attenuator import Attenuator as Attenuator
from linkopt.elements.attenuator import Filter as Filter
from linkopt.elements.base import Element as Element
from linkopt.elements.equalizer import Equalizer as Equalizer
from linkopt.elements.fiber.element import Fiber as Fiber
from linkopt.elements.grating import Grating as Grating
