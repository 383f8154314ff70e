"""A trace: everything recorded from one run, and the ways to look things up in it."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from ..errors import suggest
from . import shortcuts
from .step import STATE_ROLES, Call, Module, Step, steps_in

if TYPE_CHECKING:
    import pandas


class Notice(NamedTuple):
    """Something that the trace could not see, or that tracing changed."""

    code: str  # a key of `notice` in the `trace` catalogue
    where: str  # a module's path or a step's name


class Failure(NamedTuple):
    """The exception that ended the run."""

    type: str
    message: str
    step: Step


class NoSuchStep(KeyError):
    def __str__(self) -> str:
        return str(self.args[0])


@dataclass
class Contents:
    """What a trace file holds."""

    nodes: list[Step] = field(default_factory=list)  # steps and the tensors that they read, each after its sources
    calls: list[Call] = field(default_factory=list)  # in order of entry
    modules: dict[str, Module] = field(default_factory=dict)  # by path, each after its parent
    notices: list[Notice] = field(default_factory=list)
    failure: Failure | None = None
    labels: dict[str, list[list[str]]] = field(default_factory=dict)  # tokens, by key, sample and position
    meta: dict[str, Any] = field(default_factory=dict)  # JSON data: versions, the scenario, notes, results

    @cached_property
    def steps(self) -> list[Step]:
        return [s for s in self.nodes if s.role != "failed" and (s.role not in STATE_ROLES or s.phase != "forward")]

    @cached_property
    def consumers(self) -> list[list[Step]]:
        found: list[list[Step]] = [[] for _ in self.nodes]
        for step in self.nodes:
            if not step.is_alias:
                for source in step.sources:
                    found[source.index].append(step)
        return found

    @cached_property
    def by_name(self) -> dict[str, Step]:
        """Every step under its name, then under the shorter or other names that also lead to it."""
        names = {step.name: step for step in self.nodes if step.role != "failed"}
        for name, step in list(names.items()):
            while name.endswith("]") and "[" in name:
                name = name[: name.rindex("[")]
                names.setdefault(name, step)
            if step.role == "output" and step.variable and step.call and step.call.parent:
                names.setdefault(f"{step.call.parent.name}:{step.variable}", step)
        for path, module in self.modules.items():
            for local, parameter in module.parameters.items():
                if parameter.owner in names:
                    names.setdefault(f"{path}:{local}", names[parameter.owner])
        return names


class Trace:
    """The steps of a run, in order. `trace[name]` is one of them."""

    def __init__(self, contents: Contents | Callable[[], Contents]) -> None:
        """A recording passes a function, so that names and axes are worked out only when they are asked for."""
        self._contents = contents
        self.output: Any = None  # what the model last returned; None in a trace that was read from a file

    @property
    def contents(self) -> Contents:
        return self._contents if isinstance(self._contents, Contents) else self._contents()

    @property
    def steps(self) -> list[Step]:
        return self.contents.steps

    @property
    def parameters(self) -> list[Step]:
        """The parameters that the run used: one entry for each value that a parameter had."""
        return [step for step in self.nodes if step.role == "parameter"]

    @property
    def nodes(self) -> list[Step]:
        return self.contents.nodes

    @property
    def calls(self) -> list[Call]:
        return self.contents.calls

    @property
    def modules(self) -> dict[str, Module]:
        return self.contents.modules

    @property
    def notices(self) -> list[Notice]:
        return self.contents.notices

    @property
    def failure(self) -> Failure | None:
        return self.contents.failure

    @property
    def labels(self) -> dict[str, list[list[str]]]:
        return self.contents.labels

    @property
    def meta(self) -> dict[str, Any]:
        return self.contents.meta

    def consumers(self, step: Step) -> list[Step]:
        """The steps that were computed from this value."""
        return self.contents.consumers[step.origin.index]

    def get(self, name: str) -> Step | None:
        names = self.contents.by_name
        return names.get(name) or names.get(re.sub(r"#1(?!\d)", "", name))

    def __getitem__(self, name: str) -> Step:
        step = self.get(name)
        if step is None:
            names = self.contents.by_name
            endings = [known for known in names if known.endswith((f".{name}", f":{name.lstrip(':')}"))]
            hint = f" Did you mean {endings[0]!r}?" if endings else suggest(name, names)
            raise NoSuchStep(f"There is no step {name!r}.{hint}")
        return step

    def __contains__(self, name: str) -> bool:
        return self.get(name) is not None

    def __iter__(self) -> Iterator[Step]:
        return iter(self.steps)

    def __len__(self) -> int:
        return len(self.steps)

    def __repr__(self) -> str:
        return f"<Trace of {self.modules[''].type}: {len(self.steps)} steps>"

    def _repr_html_(self) -> str:
        return shortcuts.page_html([self])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the trace as one file. An earlier file at `path` is replaced only once the new one is whole."""
        from .file import write

        write(self.contents, path)

    def to_pandas(self) -> pandas.DataFrame:
        """A row per step."""
        return shortcuts.to_pandas(self)

    def nan_origin(self) -> Step | None:
        """The step that made a result NaN or infinite, or None if every result is finite."""
        return shortcuts.nan_origin(self)


def passed_in(calls: list[Call]) -> set[Step]:
    """The steps that made the arguments of the top-level calls."""
    return {step.origin for call in calls if call.parent is None for step in steps_in(call.arguments)}


def returned(trace: Trace) -> list[Step]:
    """The tensors that the top-level calls returned."""
    return [step for call in trace.calls if call.parent is None for step in steps_in(call.output)]


def ancestors(*steps: Step) -> list[Step]:
    """These steps and all that they were computed from, in order of execution."""
    found, waiting = set(steps), list(steps)
    while waiting:
        for source in waiting.pop().sources:
            if source not in found:
                found.add(source)
                waiting.append(source)
    return sorted(found, key=lambda step: step.index)


def load(path: str | os.PathLike[str]) -> Trace:
    """Open a trace file. Values are read when they are asked for, and no code in the file is ever run."""
    from .file import read

    return Trace(read(path))
