from .errors import InputError as InputError
from .measurements import Measurements as Measurements
from .models.base import GainModel as GainModel
from .readers import read_measurements as read_measurements
from .screening import screen as screen
from .simulator.bench import Bench as Bench
from .simulator.bench import simulate as simulate
from .writer import write_measurements as write_measurements
