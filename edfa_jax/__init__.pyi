from .errors import InputError as InputError
from .measurements import Measurements as Measurements
from .models.base import GainModel as GainModel
