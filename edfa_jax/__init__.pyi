from .errors import InputError as InputError
from .measurements import Measurements as Measurements
from .models.base import GainModel as GainModel
from .simulator.bench import Bench as Bench
from .simulator.bench import simulate as simulate
