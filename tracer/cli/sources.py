"""An argument that is either a trace file or a scenario."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import BadInput
from .common import progress

if TYPE_CHECKING:
    from ..core.trace import Trace


def traces_of(ref: str, overrides: Sequence[str] = (), run: str | None = None) -> list[Trace]:
    """The trace in a .trace file, or one for each run of a scenario."""
    if Path(ref).suffix.lower() == ".trace":
        from ..core.trace import load

        if overrides or run:
            raise BadInput(f"{ref}: --set and --run change a scenario, and this is a saved trace. Leave them out.")
        return [load(ref)]
    from ..scenario.loader import load_scenario

    scenarios = load_scenario(ref, overrides, run)
    with progress("Running"):
        from ..run.execute import execute_all

        return execute_all(scenarios)
