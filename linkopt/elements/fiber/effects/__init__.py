"""What happens to light in a span. Each effect has one file, and importing it puts it to work."""

from linkopt.elements.fiber.effects import gawbs as gawbs
from linkopt.elements.fiber.effects import nonlinear as nonlinear
from linkopt.elements.fiber.effects import pumped as pumped
from linkopt.elements.fiber.effects import unpumped as unpumped
