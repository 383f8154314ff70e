"""What a rule about the loss, the loop or decoding is given: the recorded moments of a run, and what was counted."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from ..core.step import Source
from ..core.trace import Trace
from ..core.values import Array

Kind = Literal["step", "eval", "generate", "forward", "failed"]


@dataclass(eq=False)
class Recorded:
    """One moment of a script, or the call that was given to `tracer.check`."""

    kind: Kind
    trace: Trace
    source: Source | None = None  # the user's line at which it began
    # Of a generation: repeats the first call of the model that generates, from the state and arguments that it had,
    # with these values in the place of its tensors. They are named as by `input_steps`, and may have other shapes.
    # A call that raises gives a trace with a `failure`.
    again: Callable[[Mapping[str, Array]], Trace] | None = None


@dataclass(eq=False)
class Run:
    """A rule `in_run(run)` yields nothing if the run does not do what the rule is about."""

    moments: Sequence[Recorded]
    backward_passes: int = 0
    updates: int = 0  # by optimisers
    was_cut: bool = False  # we shortened it

    def of_kind(self, *kinds: Kind) -> list[Recorded]:
        return [each for each in self.moments if each.kind in kinds]
