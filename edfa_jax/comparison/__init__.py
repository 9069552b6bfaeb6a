"""Per-device against joint models: the paper's three tests, the fleet model and adaptation."""

from edfa_jax.comparison.design import TESTS
from edfa_jax.comparison.result import Comparison
from edfa_jax.comparison.running import compare

__all__ = ["TESTS", "Comparison", "compare"]
