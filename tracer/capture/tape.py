"""The growing record of one run. It holds only what cannot be worked out later."""

from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from types import FrameType
from typing import Any, Literal

import torch
from torch import Tensor, nn

from ..core.step import Call, Role, Step
from ..core.trace import Notice
from .gradients import Gradients
from .ledger import Entry, Ledger
from .sites import Site, outermost_site
from .tree import Tree, is_inside

Values = Literal["all", "summary"]


@dataclass(eq=False, slots=True)
class Scope:
    """A module call as the recorder sees it."""

    call: Call
    module: nn.Module
    site: Site
    attributes: dict[str, Any]
    frame: FrameType | None = None  # of a `forward` that was called directly
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    containers: dict[int | str, Any] = field(default_factory=dict)  # the live arguments that the call may change
    after: dict[int | str, Any] = field(default_factory=dict)
    # Tensors that an operation returned unchanged, with what they were before. See Tape.leave.
    renamed: list[tuple[int, Entry, Step]] = field(default_factory=list)


class Calls(list[Call]):
    """Steps and calls refer to each other, so a dropped trace would keep its values until the garbage collector
    next looked at old objects, which may be gigabytes later. When this list goes, it cuts the calls' side."""

    def __del__(self) -> None:
        for call in self:
            call.arguments, call.arguments_after, call.output = {}, {}, None


class Tape:
    def __init__(self, model: nn.Module, keep: tuple[str, ...], values: Values) -> None:
        self.tree = Tree(model)
        self.ledger = Ledger(self.add, self.identify)
        self.gradients = Gradients(self.ledger)
        self.keep, self.values = keep, values
        self.nodes: list[Step] = []
        self.sites: dict[Step, Site] = {}
        self.scopes: list[Scope] = []
        self.calls = Calls()
        self.stack: list[Scope] = []
        self.notices: list[Notice] = []
        self.call: Call | None = None
        self.top_call = 0
        self._moved()

    def _moved(self) -> None:
        self.call = self.stack[-1].call if self.stack else None
        if self.keep or self.values != "all":
            path = self.call.module if self.call else ""
            wanted = any(fnmatchcase(path, glob) or fnmatchcase(path, f"{glob}.*") for glob in self.keep)
            self.ledger.skip = None if wanted else "summary" if self.values == "summary" else "filtered"

    def add(self, step: Step, tensor: Tensor | None = None) -> None:
        step.call, step.top_call = self.call, self.top_call
        self.nodes.append(step)
        if step.role == "constant" and self.call and isinstance(tensor, nn.Parameter):
            self.notice("unregistered", self.call.module)
        if tensor is not None and tensor.requires_grad and step.missing != "vmap":
            self.gradients.watch(step, tensor)

    def identify(self, tensor: Tensor) -> tuple[Role, str, str] | None:
        known = self.tree.state.get(id(tensor))
        if known is None and self.stack:
            scope = self.stack[-1]
            for members in (scope.module._buffers, scope.attributes):
                for name, item in members.items():
                    if item is tensor:
                        return "buffer", scope.call.module, name
        return known

    def argument(self, tensor: Tensor) -> Step:
        count = len(self.nodes)
        origin = self.ledger.step_of(tensor, "input" if len(self.stack) == 1 else "constant")
        if origin.role == "input" and len(self.nodes) > count:
            return origin
        step = Step("argument", "input", origin.shape, origin.dtype, self.call, self.top_call, sources=(origin,))
        self.nodes.append(step)
        return step

    def result(self, tensor: Tensor) -> Step:
        origin = self.ledger.step_of(tensor)
        step = Step("output", "module", origin.shape, origin.dtype, self.call, self.top_call, sources=(origin,))
        self.nodes.append(step)
        if tensor.requires_grad and origin.missing != "vmap":
            self.gradients.watch(origin, tensor)  # a custom autograd function links its result only afterwards
        return step

    def enter(self, module: nn.Module, caller: FrameType, frame: FrameType | None = None) -> Scope:
        parent, site = self.call, (caller.f_code, caller.f_lasti)
        if parent is None:
            self.top_call += 1
            site = outermost_site(module, caller)
        path = self.tree.path_of(module, parent.module if parent else "")
        call = Call(path, parent, module.training, {}, {}, {}, None, "stack" if frame else "hooks")
        scope = Scope(call, module, site, module.__dict__.copy(), frame)
        self.scopes.append(scope)
        self.calls.append(call)
        self.stack.append(scope)
        self._moved()
        return scope

    def leave(self, outputs: set[Step] | None = None) -> None:
        """Close the innermost call.

        Eval dropout and `x.to(x.dtype)` return their argument. Once the call is over, a tensor that it did not
        return is what it was before, so that the caller's residual path does not seem to run through the call.
        """
        scope = self.stack.pop()
        scope.frame, scope.containers = None, {}
        for key, before, step in reversed(scope.renamed):
            now = self.ledger.entries.get(key)
            if now is None or now.step is not step or now.writes != before.writes:
                continue
            if outputs is not None and step not in outputs:
                self.ledger.entries[key] = before
            elif self.stack:
                self.stack[-1].renamed.append((key, before, step))
        scope.renamed.clear()
        self._moved()

    def notice(self, code: str, where: str) -> None:
        if not any(old.code == code and (old.where == where or is_inside(where, old.where)) for old in self.notices):
            self.notices.append(Notice(code, where))

    def close(self) -> None:
        """Let go of every live tensor, frame and autograd node."""
        with torch._C.DisableTorchFunction():
            self.gradients.close()
        while self.stack:
            self.leave()
        self.ledger.forget()
