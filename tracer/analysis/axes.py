"""Axis names, inferred from how each axis is used."""

from collections.abc import Mapping

from ..core.trace import Contents


def name_axes(contents: Contents, given: Mapping[str, tuple[str | None, ...]]) -> None:
    """Fill in `axes` and `labels` of every node. `given` names the axes of inputs, by argument."""
