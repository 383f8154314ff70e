"""The weights that a call computes with and that are not among the model's parameters."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ..capture.freezing import tensors_in
from ..capture.state import reachable
from ..core.step import Source
from ..core.values import Array
from .experiment import Experiment, Inputs
from .lines import assignment


class Holder(NamedTuple):
    """An attribute of a module, such as a plain list of layers."""

    name: str
    line: Source | None  # that assigns it


class Stray(NamedTuple):
    values: Array
    is_fresh: bool  # each call makes a new one
    holder: Holder | None


class _Leaves(TorchFunctionMode):
    """Collects the tensors at which a gradient would end."""

    def __init__(self) -> None:
        super().__init__()
        self.found: dict[int, Tensor] = {}

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if any(each.grad_fn for each in tensors_in(result)):
            self.found |= {id(x): x for x in tensors_in((args, kwargs)) if x.is_leaf and x.requires_grad}
        return result


def _held(model: nn.Module) -> Iterator[tuple[int, Holder]]:
    """Yield the identity of each tensor that a module keeps in an ordinary attribute, however deep inside it."""
    own, builtin = set(map(id, model.modules())), vars(nn.Module())
    for path, module in model.named_modules():
        for name in vars(module).keys() - builtin.keys():
            inside = reachable(
                {name: vars(module)[name]}, lambda x: id(x) not in own and (isinstance(x, nn.Module) or not callable(x))
            )
            if tensors := [item for _, item in inside if isinstance(item, Tensor) and item.requires_grad]:
                holder = Holder(f"{path}.{name}".lstrip("."), assignment(module, name))
                yield from ((id(tensor), holder) for tensor in tensors)


def find_strays(experiment: Experiment, inputs: Inputs) -> list[Stray]:
    """Call the model and, if it uses such weights, call it again to see which of them are new."""
    with experiment.trial(inputs) as copies, torch.enable_grad():
        known = [*experiment.model.parameters(), *experiment.model.buffers(), *(x for _, x in reachable(copies))]

        def used() -> dict[int, Tensor]:
            with suppress(Exception), (leaves := _Leaves()):  # what ran before an error still counts
                experiment.call(copies)
            return {key: leaves.found[key] for key in leaves.found.keys() - set(map(id, known))}

        if not (first := used()):
            return []
        holders = dict(_held(experiment.model))
        new = {x.shape for key, x in used().items() if key not in first and isinstance(x, nn.Parameter)}
        return [
            Stray(x.detach().double().cpu().numpy(), x.shape in new and key not in holders, holders.get(key))
            for key, x in first.items()
        ]
