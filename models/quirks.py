"""Switches that reproduce three habits of the book's decoder. With none of them the model is correct."""

from collections.abc import Sequence

EVAL_UNMASKED = "eval-unmasked"  # the causal mask is applied in train mode only
POSITION_ZERO = "position-zero"  # every call to the decoder starts again at position 0
CACHE_INPUTS = "cache-inputs"  # the cache holds block inputs, which are projected again at every step
ALL = (EVAL_UNMASKED, POSITION_ZERO, CACHE_INPUTS)

Quirks = str | Sequence[str] | None


def parse_quirks(quirks: Quirks) -> tuple[str, ...]:
    """The quirks that a name or a list of names turns on: `d2l` is all three, `none` is none."""
    names = [quirks] if isinstance(quirks, str) else list(quirks or ())
    for name in names:
        if name not in (*ALL, "d2l", "none"):
            raise ValueError(f"quirks: there is no quirk {name!r}. Use none, d2l, or any of {', '.join(ALL)}.")
    return tuple(quirk for quirk in ALL if quirk in names or "d2l" in names)
