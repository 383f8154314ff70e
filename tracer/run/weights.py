"""Putting weights into a model, from a file or from values written in the scenario."""

from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import suggest
from ..scenario.base import shape_of
from ..scenario.schema import Scenario
from .tensor_files import read_tensors

_KEY = "model.weights"
_PREFIXES = ("module.", "_orig_mod.")  # added by DataParallel and torch.compile


def load_weights(scenario: Scenario, model: nn.Module) -> None:
    """A file must fit the model whole. Values written in place may be for any few parameters."""
    given = scenario.model.weights
    if given is None or (isinstance(given, dict) and "from" in given):
        return
    own = model.state_dict(keep_vars=True)
    if isinstance(given, str):
        tensors = _from_file(scenario, given, own)
    else:
        tensors = {name: _written(scenario, name, values, own) for name, values in given.items()}
    for name, tensor in tensors.items():
        if not nn.parameter.is_lazy(own[name]) and tensor.shape != own[name].shape:
            shapes = f"has the shape {tuple(tensor.shape)}, but the model's is {tuple(own[name].shape)}"
            if isinstance(given, str):
                raise scenario.blame(_KEY, f"{name} in {given} {shapes}. Set `args` as when the file was saved.")
            raise scenario.blame(f"{_KEY}.{name}", f"it {shapes}. Give that shape, or one number to fill it with.")
    try:
        model.load_state_dict(tensors, strict=False)
    except RuntimeError as error:
        raise scenario.blame(_KEY, f"cannot load them: {str(error).splitlines()[-1].strip()}") from None


def _written(scenario: Scenario, name: str, values: Any, own: dict[str, Tensor]) -> Tensor:
    if name not in own:
        hint = suggest(name, own) or f" It has {_some(own) or 'none'}."
        raise scenario.blame(f"{_KEY}.{name}", f"the model has no such parameter.{hint}")
    try:
        shape = shape_of(values)
    except ValueError as error:
        raise scenario.blame(f"{_KEY}.{name}", f"{error}.") from None
    tensor = torch.tensor(values, dtype=torch.float64)
    return tensor if shape or nn.parameter.is_lazy(own[name]) else tensor.expand(own[name].shape)


def _from_file(scenario: Scenario, file: str, own: dict[str, Tensor]) -> dict[str, Tensor]:
    tensors = read_tensors(scenario, _KEY, file)
    for prefix in _PREFIXES:
        if not tensors.keys() & own.keys():
            tensors = {name.removeprefix(prefix): tensor for name, tensor in tensors.items()}
    filled = {id(own[name]) for name in tensors if name in own}  # a tied weight is saved under one of its names
    missing = [name for name, tensor in own.items() if isinstance(tensor, Tensor) and id(tensor) not in filled]
    extra = [name for name in tensors if name not in own]
    if missing or extra:
        faults = [f"it lacks {_some(missing)}"] * bool(missing) + [f"the model has no {_some(extra)}"] * bool(extra)
        raise scenario.blame(
            _KEY,
            f"{file} does not fit the model: {'; '.join(faults)}. Set `class` and `args` as when it was saved; "
            "for a model with other names, use `weights: {from: SCENARIO}`.",
        )
    return tensors


def _some(names: Collection[str]) -> str:
    return ", ".join(name or "(unnamed)" for name in list(names)[:3]) + f" and {len(names) - 3} more" * (len(names) > 3)
