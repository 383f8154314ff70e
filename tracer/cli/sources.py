"""An argument that is either a trace file or a scenario."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import BadInput
from .common import progress

if TYPE_CHECKING:
    from ..core.trace import Trace


def is_trace(ref: str) -> bool:
    return Path(ref).suffix.lower() == ".trace"


def traces_of(ref: str, overrides: Sequence[str] = (), run: str | None = None) -> list[Trace]:
    """The trace in a .trace file, or one for each run of a scenario."""
    if is_trace(ref):
        from ..core.trace import load

        if overrides or run:
            raise BadInput(f"{ref}: --set and --run change a scenario, and this is a saved trace. Leave them out.")
        return [load(ref)]
    from ..scenario.loader import load_scenario

    scenarios = load_scenario(ref, overrides, run)
    with progress("Running"):
        from ..run.execute import execute_all

        return execute_all(scenarios)


def two_traces(a: str, b: str | None, overrides: Sequence[str] = ()) -> list[Trace]:
    """The first run of each, or the first two of `a` alone. Overrides apply to whichever is a scenario."""
    if b is None and is_trace(a):
        raise BadInput(f"{a}: a trace file holds one run. Name a second trace or scenario to compare it with.")
    refs = [a] if b is None else [a, b]
    if all(map(is_trace, refs)):
        return [traces_of(ref, overrides)[0] for ref in refs]
    from ..scenario.loader import load_scenario

    saved = {ref: traces_of(ref)[0] for ref in refs if is_trace(ref)}
    runs = {ref: load_scenario(ref, overrides)[: 3 - len(refs)] for ref in refs if ref not in saved}
    if b is None and len(runs[a]) < 2:
        raise BadInput(f"{a}: this scenario has one run. Name a second scenario or trace, or give it two `runs`.")
    with progress("Running"):
        from ..run.execute import execute_all

        return [trace for ref in refs for trace in ([saved[ref]] if ref in saved else execute_all(runs[ref]))]
