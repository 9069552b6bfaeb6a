"""Expecting a diagnostic by its code."""

import re
from contextlib import contextmanager

import pytest

from edfa_jax.errors import InputWarning


@contextmanager
def warns(code, naming=""):
    """The block must warn with this code, in a message that holds the pattern `naming`."""
    with pytest.warns(InputWarning) as caught:
        yield caught
    issued = [w.message.diagnostic for w in caught if isinstance(w.message, InputWarning)]
    assert any(d.code == code and re.search(naming, d.message) for d in issued), issued
