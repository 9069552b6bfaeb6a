"""All that we use of GNPy, which is an optional dependency."""

from edfa_jax.errors import Error

try:
    import networkx
    import oopt_gnpy_libyang as libyang
    from gnpy.core import elements
    from gnpy.core.info import create_arbitrary_spectral_information, is_in_band
    from gnpy.core.parameters import (
        DEFAULT_RAMAN_COEFFICIENT,
        FrequencyBand,
        PumpParams,
        SimParams,
        find_band_name,
    )
    from gnpy.core.utils import automatic_nch
    from gnpy.tools import convert_legacy_yang, json_io, yang_convert_utils
    from gnpy.tools.worker_utils import designed_network, planning
    from gnpy.topology.request import (
        compute_constrained_path,
        find_elements_common_range,
        find_reversed_path,
        propagate,
    )
except ImportError:
    raise Error("Working with GNPy's networks needs gnpy: pip install 'edfa-jax[gnpy]'.") from None

__all__ = [
    "DEFAULT_RAMAN_COEFFICIENT",
    "FrequencyBand",
    "PumpParams",
    "SimParams",
    "automatic_nch",
    "compute_constrained_path",
    "convert_legacy_yang",
    "create_arbitrary_spectral_information",
    "designed_network",
    "elements",
    "find_band_name",
    "find_elements_common_range",
    "find_reversed_path",
    "is_in_band",
    "json_io",
    "libyang",
    "networkx",
    "planning",
    "propagate",
    "yang_convert_utils",
]
