"""JAX programs that measure Ferrule's speed.

Each builder returns (function, arguments). Inputs are seeded NumPy arrays, and no program is
chaotic, so two correct back ends agree to rounding.
"""

from . import arrays, layers, libraries, loops, nets, primitives, steps, untuned
from .registry import CASES, precision

__all__ = [
    "CASES",
    "arrays",
    "layers",
    "libraries",
    "loops",
    "nets",
    "precision",
    "primitives",
    "steps",
    "untuned",
]
