"""Which steps a view shows (`--only`, `--depth`), and those steps arranged as a tree of module calls."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from fnmatch import translate

from ..core.step import STATE_ROLES, Call, Step
from ..core.trace import NoSuchStep, Trace
from ..errors import BadInput


def _matches(trace: Trace, glob: str) -> list[Step]:
    """Return the steps that match, or else the parameters. Names hold brackets, so only `*` and `?` are wild."""
    if "*" not in glob and "?" not in glob:
        return [step] if (step := trace.get(glob)) else []
    fits = re.compile(translate(glob.replace("[", "[[]"))).match
    state = (step for step in trace.nodes if step.role in STATE_ROLES)
    return [step for step in trace.steps if fits(step.name)] or [step for step in state if fits(step.name)]


def require_matches(traces: Sequence[Trace], only: Iterable[str]) -> None:
    for glob in only:
        if any(_matches(trace, glob) for trace in traces):
            continue
        if glob in traces[0].modules:
            raise BadInput(f"--only: {glob!r} has no output of its own. For what is inside it, use '{glob}*'.")
        try:
            traces[0][glob.strip("*")]
        except NoSuchStep as error:
            hint = str(error).partition(f"{glob.strip('*')!r}.")[2] or " `--format csv` lists every name."
            raise BadInput(f"--only: no step's name matches {glob!r}.{hint}") from None


def matching(trace: Trace, only: Sequence[str]) -> list[Step]:
    if not only:
        return trace.steps
    return sorted({step for glob in only for step in _matches(trace, glob)}, key=lambda step: step.index)


def depths(trace: Trace, steps: Sequence[Step]) -> list[int]:
    """Return how many calls must be opened to see each step, counted from the outermost call among them.

    A module's output is seen from outside it. A parameter and its gradient lie inside the module that has it.
    """
    nesting: dict[Call | None, int] = {None: -1}
    of_module: dict[str, int] = {}
    for call in trace.calls:
        nesting[call] = nesting[call.parent] + 1
        of_module.setdefault(call.module, nesting[call])
    homes = [
        of_module.get(step.module, 0) if step.role in ("parameter", "gradient") else max(nesting[step.call], 0)
        for step in steps
    ]
    base = min(homes, default=0)
    return [home - base + (step.role != "output") for step, home in zip(steps, homes, strict=True)]


def select(trace: Trace, only: Sequence[str] = (), depth: int | None = None) -> list[Step]:
    steps = matching(trace, only)
    if depth is None:
        return steps
    return [step for step, needed in zip(steps, depths(trace, steps), strict=True) if needed <= depth]


@dataclass(eq=False)
class Branch:
    """A module call with the chosen steps and calls inside it, in order. The trunk has no call."""

    call: Call | None
    items: list["Step | Branch"] = field(default_factory=list)

    @property
    def steps(self) -> list[Step]:
        return [item for item in self.items if isinstance(item, Step)]

    @property
    def is_layer(self) -> bool:
        """Return whether the call shows only one operation and its result, as with Linear or Dropout."""
        made = [item for item in self.items if isinstance(item, Branch) or item.role in ("op", "output")]
        match made:
            case [Step(role="output")]:
                return True
            case [Step(role="op") as operation, Step(role="output") as output]:
                return output.origin is operation
        return False


def outline(steps: Iterable[Step]) -> Branch:
    branches: dict[Call | None, Branch] = {None: Branch(None)}

    def branch(call: Call | None) -> Branch:
        if call is not None and call not in branches:
            branches[call] = Branch(call)
            branch(call.parent).items.append(branches[call])
        return branches[call]

    for step in steps:
        branch(step.call).items.append(step)
    return branches[None]
