"""The one definition of "within rounding"."""

import math

from ..core.values import is_float

# What rounding may do to a computed value, as a share of its size. docs/diff.md has the table.
_ROUNDING = {"float64": 1e-10, "float32": 2e-5, "complex128": 1e-10, "complex64": 2e-5}
_GROWN = 50  # how many times larger that may get on its way through a deep model
# Half precision sums in float32, so each step rounds once: by half of this share in each of the two runs.
# Independent errors add up as the square root of their number.
HALF_EPSILON = {"float16": 2**-10, "bfloat16": 2**-7}
LAYER_DEPTH = 16  # steps, about as many as one block has along its longest path
_EIGHT_BITS = 0.25
_GIVEN = {"float64": 1e-15, "float32": 1e-6, "float16": 1e-3, "bfloat16": 8e-3}
SUM_ORDER = 1e-9  # between two float64 sums of the same numbers, added up in different orders
FACTOR = 1e-4  # between two ways to write one number, such as 1 / √d
FACTORS = 1e-3  # between two products of such numbers
ROW_SUM = 0.01  # between 1 and the sum of a softmax's weights, in any type


def rounding(dtype: str, depth: int = LAYER_DEPTH, grown: bool = False) -> float:
    """Return the allowance of a type in a run whose longest path has `depth` steps. Whole numbers have none."""
    if dtype in HALF_EPSILON:
        return HALF_EPSILON[dtype] * math.sqrt(depth if grown else min(depth, LAYER_DEPTH))
    if dtype in _ROUNDING:
        return _ROUNDING[dtype] * (_GROWN if grown else 1)
    return _EIGHT_BITS if is_float(dtype) else 0.0


def given_rounding(dtype: str) -> float:
    """Return the allowance for an input or a weight, which was rounded only once."""
    return _GIVEN.get(dtype, rounding(dtype))
