"""The one definition of "masked"."""

from ..core.values import Array

FILL = -1e3  # masks fill in or add this or less: -1e4, -1e6, -1e9 or -inf. No score and no bias gets so low
NEGLIGIBLE = 20.0  # a score this far below another gets no weight to speak of, whatever lowered it


def is_masked(scores: Array) -> Array:
    """Return which of these scores, or of these amounts added to scores, are a mask's fill."""
    masked: Array = scores.real <= FILL
    return masked
