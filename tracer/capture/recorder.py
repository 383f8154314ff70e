"""The hot path: the hooks and the function mode that write to the tape while the model runs."""

import sys
from collections import OrderedDict
from collections.abc import Callable
from contextlib import ExitStack
from threading import get_ident
from types import CodeType, FrameType
from typing import Any

import torch
from torch import Tensor, nn
from torch._C import DisableTorchFunction
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook
from torch.overrides import TorchFunctionMode, redispatch_function
from torch.utils.hooks import RemovableHandle

from ..core.step import STATE_ROLES, Call, Step, steps_in
from .blind_spots import note_call, note_model, run_eagerly
from .functions import Function, Treat, describe
from .sites import MODULE_FILE, module_caller, op_caller, own_caller
from .snapshots import unshare
from .tape import Tape

_HOOK_TABLES = (
    "_forward_pre_hooks",
    "_forward_pre_hooks_with_kwargs",
    "_forward_hooks",
    "_forward_hooks_always_called",
)
_SEQUENCES = (tuple, list)
_CONTAINERS = (tuple, list, dict)


def _tensors(item: Any) -> list[Tensor]:
    if isinstance(item, Tensor):
        return [item]
    return [tensor for part in item for tensor in _tensors(part)] if isinstance(item, tuple | list) else []


class Recorder(TorchFunctionMode):
    def __init__(self, tape: Tape) -> None:
        super().__init__()
        self.tape, self.ledger = tape, tape.ledger
        self.thread = get_ident()
        self.key = RemovableHandle(OrderedDict()).id  # of our hooks, from torch's own counter
        self.busy = False  # inside an operation: a backward pass there may call modules again
        self.paused_by: FrameType | None = None  # an optimiser's step, or a lazy module's first call
        self.forwards: set[CodeType] = set()
        self.base: FrameType | None = None  # the frame that began the recording
        self.output: Any = None
        self.failed: tuple[BaseException, Step] | None = None  # the latest exception, and the operation that raised it
        self.unwound: tuple[BaseException, Call] | None = None  # the same, with the innermost call that it left

    def attach(self, undo: ExitStack, base: FrameType) -> None:
        """Start recording. `undo` takes everything off again, however the run ends."""
        self.base = base
        undo.callback(self._release)
        tree = self.tape.tree
        undo.enter_context(register_optimizer_step_pre_hook(self._before_update))
        undo.enter_context(register_optimizer_step_post_hook(self._after_update))
        hooked = [tree.modules[paths[0]] for paths in tree.paths.values()]
        undo.callback(self._unhook, hooked)
        for kind, module in {type(module): module for module in hooked}.items():
            if code := getattr(vars(kind).get("forward") or module.forward, "__code__", None):
                self.forwards.add(code)
            if hasattr(kind, "has_uninitialized_params"):
                for lazy in (each for each in hooked if type(each) is kind):
                    undo.enter_context(lazy.register_forward_pre_hook(self._before_lazy, prepend=True))
        # What register_forward_pre_hook(with_kwargs=True) and register_forward_hook(always_call=True) do, without
        # a handle for each: on a small model those take as long as half its forward pass.
        key, before, after = self.key, self._before, self._after
        for state in map(vars, hooked):
            state["_forward_pre_hooks"][key], state["_forward_pre_hooks_with_kwargs"][key] = before, True
            state["_forward_hooks"][key], state["_forward_hooks_always_called"][key] = after, True
        note_model(self.tape)
        undo.enter_context(run_eagerly())
        undo.enter_context(self)

    def _unhook(self, modules: list[nn.Module]) -> None:
        for state in map(vars, modules):
            for table in _HOOK_TABLES:
                state[table].pop(self.key, None)

    def _release(self) -> None:
        self.base = self.paused_by = None
        self.thread = -1  # a copy of the model that was made meanwhile still calls our hooks
        self.tape.close()

    def __deepcopy__(self, memo: dict[int, Any]) -> "Recorder":
        return self

    def _idle(self, module: nn.Module | None = None) -> bool:
        if self.busy or get_ident() != self.thread or (module is not None and id(module) not in self.tape.tree.paths):
            return True
        if self.paused_by is not None:  # the pause ends with its frame, also if that raised
            frame: FrameType | None = sys._getframe()
            while frame is not None and frame is not self.paused_by:
                frame = frame.f_back
            self.paused_by = frame
        return self.paused_by is not None

    # Modules

    def _before_lazy(self, module: Any, args: Any) -> None:
        if not self._idle(module) and module.has_uninitialized_params():
            self.paused_by = sys._getframe(1)

    def _before(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if self.paused_by is sys._getframe(1):
            self.paused_by = None
        if self._idle(module):
            return
        tape, ledger = self.tape, self.ledger
        with DisableTorchFunction():
            caller = module_caller(sys._getframe(1))
            self._follow_stack(caller)
            scope = tape.enter(module, caller)
            scope.args = ledger.freeze_each(args, tape.argument)
            for place, frozen in enumerate(scope.args):
                if type(frozen) in _CONTAINERS:
                    scope.containers[place] = args[place]
            if kwargs:
                scope.kwargs = dict(zip(kwargs, ledger.freeze_each(kwargs.values(), tape.argument), strict=True))
                scope.containers |= {key: kwargs[key] for key in kwargs if type(scope.kwargs[key]) in _CONTAINERS}
            note_call(tape, scope)

    def _after(self, module: nn.Module, args: Any, output: Any) -> None:
        if self._idle(module):
            return
        tape, freeze = self.tape, self.ledger.freeze
        for scope in reversed(tape.stack):
            if scope.module is module and scope.frame is None:
                break
        else:
            return  # another pre-hook raised before ours ran
        error = sys.exception()
        if error is not None and sys._getframe(1).f_code.co_name != "_call_impl":
            error = None  # the model is running inside somebody's `except` block
        if error is not None and tape.call and (self.unwound is None or self.unwound[0] is not error):
            self.unwound = (error, tape.call)
        while tape.stack[-1] is not scope:
            tape.leave()
        if error is not None:
            tape.leave()
            return
        with DisableTorchFunction():
            if scope.containers:
                scope.after = {key: freeze(item, self.ledger.step_of) for key, item in scope.containers.items()}
            scope.call.output, scope.call.returned = freeze(output, tape.result), True
        tape.leave({step.origin for step in steps_in(scope.call.output)} if scope.renamed else None)
        if not tape.stack:
            self.output = output

    def _follow_stack(self, start: FrameType) -> None:
        """Open and close the calls of modules whose `forward` is called directly, which fires no hook."""
        tape, outer = self.tape, start.f_back
        if outer and outer.f_code.co_filename == MODULE_FILE and not (tape.stack and tape.stack[-1].frame):
            return  # the usual case: a `forward` that was called through its hooks
        direct = []
        frame: FrameType | None = start
        while frame is not None and frame is not self.base and frame.f_code.co_filename != MODULE_FILE:
            code, outer = frame.f_code, frame.f_back
            if outer and outer.f_code.co_filename != MODULE_FILE and code.co_argcount and code in self.forwards:
                direct.append((frame, outer))
            frame = outer
        while tape.stack and (top := tape.stack[-1].frame) and all(top is not frame for frame, _ in direct):
            tape.leave()
        for frame, outer in reversed(direct):
            if all(scope.frame is not frame for scope in tape.stack):
                owner = frame.f_locals.get(frame.f_code.co_varnames[0])
                # A decorated `forward` and `super().forward` belong to a call that is open already.
                if id(owner) in tape.tree.paths and all(scope.module is not owner for scope in tape.stack):
                    tape.enter(owner, outer, frame)  # type: ignore[arg-type]

    # Operations

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        function, kwargs = describe(func), kwargs or {}
        treat = function.treat
        if treat is Treat.QUERY or self._idle():
            return func(*args, **kwargs)
        if treat is Treat.OPEN:
            with self:
                return redispatch_function(func, types, args, kwargs)
        self.busy = True
        try:
            if treat is Treat.STEP:
                return self._operate(function, func, args, kwargs, op_caller(sys._getframe(1)))
            if treat is Treat.BACKWARD:
                return self._backward(func, args, kwargs)
            with DisableTorchFunction():
                (self.ledger.expose if treat is Treat.EXPOSE else self.ledger.rebound)(args[0])
            return func(*args, **kwargs)
        finally:
            self.busy = False

    def _operate(
        self,
        function: Function,
        func: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        caller: FrameType,
    ) -> Any:
        tape, ledger, op = self.tape, self.ledger, function.op
        in_place, options = function.in_place, {}
        with DisableTorchFunction():
            self._follow_stack(caller)
            if tape.stack:
                caller = own_caller(caller, tape.stack[-1].module)
            site = (caller.f_code, caller.f_lasti)
            operands = ledger.freeze_each(args[::-1] if function.reflected else args, ledger.step_of)
            if kwargs:
                options = {key: ledger.freeze(item, ledger.step_of) for key, item in kwargs.items() if key != "out"}
                in_place |= kwargs.get("out") is not None or kwargs.get("inplace") is True
            if in_place and (op.startswith("resize") or "out" in kwargs):
                for tensor in _tensors(kwargs.get("out", args[:1])):
                    unshare(tensor)
        try:
            result = func(*args, **kwargs)
        except Exception as error:
            step = Step("failed", function.op, (), "", tape.call, tape.top_call, args=operands, kwargs=options)
            tape.sites[step] = site
            self.failed = (error, step)
            raise
        made = args[0] if op == "setitem" else result
        with DisableTorchFunction():
            if function.may_write or (kwargs and kwargs.get("max_norm") is not None):
                for tensor in _tensors([*args, *kwargs.values()]):
                    ledger.written(tensor)
            for member, tensor in enumerate(made) if isinstance(made, _SEQUENCES) else ((None, made),):
                if isinstance(tensor, Tensor):
                    step = self._made(tensor, op, in_place)
                    step.args, step.kwargs, step.member = operands, options, member
                    tape.sites[step] = site
        return result

    def _made(self, tensor: Tensor, op: str, in_place: bool) -> Step:
        tape, ledger = self.tape, self.ledger
        before = ledger.entry(tensor)
        if before and before.memory and before.version is not None and before.version != tensor._version:
            in_place = True  # torch saw a write that the function's name does not show
        if in_place:
            ledger.written(tensor)
        step, memory = ledger.read(tensor, "op", op)
        if in_place:
            step.marks = ("in-place",)
            if memory:
                memory.writes[-1] = step
        tape.add(step, tensor)
        if before is None or before.step.role not in STATE_ROLES or (in_place and not tape.identify(tensor)):
            ledger.hold(tensor, step, memory)  # a weight stays a weight, whatever is done to it
            if before and not in_place and tape.stack:
                tape.stack[-1].renamed.append((id(tensor), before, step))
        return step

    # Training

    def _backward(self, func: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self._follow_stack(op_caller(sys._getframe(2)))
        with self.tape.gradients.collecting(_tensors(args[0])) as received:
            func(*args, **kwargs)
        for step in received:
            self.tape.add(step)

    def _before_update(self, optimizer: torch.optim.Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """An optimiser's own arithmetic is left out, unless a closure runs the model in the midst of it."""
        if not self._idle() and not any(map(callable, (*args[1:], *kwargs.values()))):
            self.paused_by = sys._getframe(1)

    def _after_update(self, optimizer: torch.optim.Optimizer, args: Any, kwargs: Any) -> None:
        if self.paused_by is sys._getframe(1):
            self.paused_by = None
        if self._idle():
            return
        with DisableTorchFunction():
            for group in optimizer.param_groups:
                for parameter in group["params"]:
                    self.ledger.written(parameter)
                    if (entry := self.ledger.entry(parameter)) and parameter.grad is not None:
                        before = entry.step
                        if (after := self.ledger.step_of(parameter)) is not before:
                            after.phase = "update"
