"""How a random generator crosses into compiled code."""

import ctypes
from typing import NamedTuple

import numpy as np


class Stream(NamedTuple):
    """The addresses of an SFC64 generator, which compiled code receives as one. The caller keeps it alive."""

    state: int
    fnptr_next_uint32: int

    @classmethod
    def of(cls, rng: np.random.Generator) -> "Stream":
        """Those of `rng`."""
        parts = rng.bit_generator.ctypes
        return cls(parts.state_address, ctypes.cast(parts.next_uint32, ctypes.c_void_p).value or 0)
