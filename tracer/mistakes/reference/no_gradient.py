"""`no-gradient`: a weight gets a gradient in one run only."""

from collections.abc import Iterator

from ...compare import Comparison
from ..cause import Cause


def against(comparison: Comparison) -> Iterator[Cause]:
    found = comparison.training
    if found and found.reason == "no-gradient" and not (comparison.difference or comparison.divergence):
        yield Cause(found, "no-gradient")
