"""The model under examination, and the way to run it so that no run leaves anything behind."""

import copy
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ..core.trace import Trace
from ..core.values import Array
from ..experiment.recording import record
from ..run.decoders import StatefulDecoder

Inputs = dict[str, Any]  # the keyword arguments of forward


@contextmanager
def untouched(model: nn.Module) -> Iterator[None]:
    """Puts back each module's mode, attributes and buffers, and the state of every random generator."""
    is_lazy = nn.parameter.is_lazy  # such a module's first call completes it, for good
    holders: list[Any] = [vars(each) for each in model.modules() if not any(map(is_lazy, each.parameters(False)))]
    holders += [item for holder in holders for item in holder.values() if isinstance(item, list | dict)]
    contents = [copy.copy(holder) for holder in holders]
    buffers = [(buffer, buffer.detach().clone()) for buffer in model.buffers() if not is_lazy(buffer)]
    states = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)):
            yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        for holder, content in zip(holders, contents, strict=True):
            holder.clear()
            holder.extend(content) if isinstance(holder, list) else holder.update(content)
        for buffer, value in buffers:
            if not torch.equal(buffer, value):
                buffer.data = value


@contextmanager
def _unfused() -> Iterator[None]:
    """Run torch's Transformer layers step by step. Their fused path reads masks in its own way, and hides mistakes."""
    was_enabled = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was_enabled)


class Swaps(TorchFunctionMode):
    """Overwrites results as the model runs. A result is known by its value, since steps get their names afterwards."""

    def __init__(self, waiting: Sequence[tuple[Array, Array]]) -> None:
        """Each pair is a value that an operation will give, and the value to put in its place."""
        super().__init__()
        self.waiting = [(torch.tensor(old), torch.tensor(new)) for old, new in waiting]

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        for tensor in result if isinstance(result, tuple) else (result,):
            if self.waiting and type(tensor) is Tensor and tensor.is_floating_point() and not tensor.is_nested:
                old, new = self.waiting[0]
                if tensor.shape == old.shape and torch.equal(tensor, old.to(tensor)):
                    tensor.copy_(new)
                    del self.waiting[0]
        return result


@dataclass
class Subject:
    """A model, its inputs, and what the scenario lets us assume."""

    model: nn.Module
    inputs: Inputs
    causal: Sequence[str] = ()
    padding: Mapping[str, str | int] = field(default_factory=dict)
    intended: Sequence[str] = ()
    pretrained: bool = False
    axes: Mapping[str, Sequence[str | None]] = field(default_factory=dict)
    labels: Mapping[str, Sequence[Sequence[str]]] = field(default_factory=dict)
    seed: int = 0
    decoder: StatefulDecoder | None = None  # the way to run it token by token

    @contextmanager
    def trial(self, inputs: Inputs, reseed: int = 0, train: bool | None = None) -> Iterator[Inputs]:
        """Every trial starts from the same state. It gives a copy of the inputs, which forward may write to."""
        with untouched(self.model), _unfused():
            for seed in (random.seed, np.random.seed, torch.manual_seed):
                seed((self.seed + reseed) % 2**32)
            if train is not None:
                self.model.train(train)
            detached = {id(item): item.detach().clone() for item in inputs.values() if isinstance(item, Tensor)}
            yield copy.deepcopy(inputs, detached)

    def run(self, inputs: Inputs, reseed: int = 0, train: bool | None = None, swaps: Swaps | None = None) -> Trace:
        """The trace of one trial. If the model raises, it has a `failure`."""
        recording = record(self.model, axes=self.axes, labels=self.labels if inputs is self.inputs else None)
        with self.trial(inputs, reseed, train) as copies, torch.no_grad(), swaps or nullcontext():
            try:
                with recording as trace:
                    self.model(**copies)
            except (Exception, SystemExit):
                if trace.failure is None:
                    raise
            trace.contents  # noqa: B018  (it reads the modules' settings, so before they are put back)
        return trace
