"""What happens to light in a span. Each effect has one file, and importing it puts it to work."""

from linkopt.elements.fiber_effects import echo as echo
from linkopt.elements.fiber_effects import nonlinear as nonlinear
from linkopt.elements.fiber_effects import pumped as pumped
from linkopt.elements.fiber_effects import unpumped as unpumped
