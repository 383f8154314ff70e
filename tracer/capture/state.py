"""Running a model so that the run leaves nothing behind."""

import copy
import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import nn


@contextmanager
def untouched(model: nn.Module) -> Iterator[None]:
    """Put back each module's mode, attributes, hooks and buffers, and the state of every random generator."""
    is_lazy = nn.parameter.is_lazy  # such a module's first call completes it, for good
    holders: list[Any] = [vars(each) for each in model.modules() if not any(map(is_lazy, each.parameters(False)))]
    holders += [item for holder in holders for item in holder.values() if isinstance(item, list | dict)]
    contents = [copy.copy(holder) for holder in holders]
    with torch._C.DisableTorchFunction():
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
