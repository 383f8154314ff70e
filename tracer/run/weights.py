"""Putting weights into a model, from a file or from values written in the scenario."""

import re
from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import suggest
from ..scenario.base import shape_of
from ..scenario.schema import Scenario
from .tensor_files import read_tensors

_KEY = "model.weights"
# DataParallel, torch.compile and activation checkpointing add these to the names of whatever they wrap.
_WRAPPERS = {"module", "_orig_mod", "_checkpoint_wrapped_module"}
_USUAL = {"", "state_dict", "model_state_dict", "model", *_WRAPPERS}  # where training scripts put the model itself
_PREFIX_END = re.compile(r"/|[^\W\d]\w*\.")  # `0.` is one layer of a stack, not a model
_AVERAGED = re.compile(r"(?<![A-Za-z])(ema|swa|avg|averaged?|shadow)(?![a-z])|EMA|Ema")


def load_weights(scenario: Scenario, model: nn.Module) -> None:
    """Load `model.weights`. A file must fit the model whole, and written values may be for any few parameters."""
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
    """Return the set of weights in the file that has the model's names, under whatever keys and prefixes it lies."""
    sets = _by_prefix(read_tensors(scenario, _KEY, file), own)

    def rank(prefix: str) -> tuple[int, int, bool, bool]:
        found = sets[prefix]
        shared = [name for name in found if name in own and not nn.parameter.is_lazy(own[name])]
        misshapen = sum(found[name].shape != own[name].shape for name in shared)
        unusual = not _USUAL.issuperset(re.split("[./]", prefix))
        return sum(map(len, _misfits(found, own))), misshapen, bool(_AVERAGED.search(prefix)), unusual

    ranks = {prefix: rank(prefix) for prefix in sets if sets[prefix].keys() & own.keys()}
    ranks = ranks or {max(sets, key=lambda prefix: len(sets[prefix])): rank("")}
    lowest = min(ranks.values())
    best = [prefix for prefix in ranks if ranks[prefix] == lowest]
    tensors = sets[best[0]]
    missing, extra = _misfits(tensors, own)
    if missing or extra:
        faults = [f"it lacks {_some(missing)}"] * bool(missing) + [f"the model has no {_some(extra)}"] * bool(extra)
        raise scenario.blame(
            _KEY,
            f"{file} does not fit the model: {'; '.join(faults)}. Set `class` and `args` as when it was saved; "
            "for a model with other names, use `weights: {from: SCENARIO}`.",
        )
    copies = [(tensors.get(name, tensor), tensor) for prefix in best[1:] for name, tensor in sets[prefix].items()]
    _, misshapen, *_ = lowest  # the caller reports a wrong shape
    if not misshapen and not all(one is other or one.equal(other) for one, other in copies):
        raise scenario.blame(
            _KEY,
            f"{file} holds different weights for this model under {_some([prefix[:-1] for prefix in best])}. "
            "Save the state_dict that you mean in a file of its own.",
        )
    return tensors


def _by_prefix(tensors: dict[str, Tensor], own: dict[str, Tensor]) -> dict[str, dict[str, Tensor]]:
    """Return the tensors under each prefix of the file's names, named as a model would name them."""
    wrappers = _WRAPPERS - {part for name in own for part in name.split(".")}
    children = {name.partition(".")[0] for name in own}
    sets: dict[str, dict[str, Tensor]] = {"": {}}
    for name, tensor in tensors.items():
        for start in (0, *(mark.end() for mark in _PREFIX_END.finditer(name))):
            found, rest = sets.setdefault(name[:start], {}), name[start:]
            parts = [part for part in re.split("[./]", rest) if part not in wrappers] or [rest]
            plain = rest if rest in own else ".".join(parts)
            if "/" not in rest or plain in own or parts[0] in children:  # any other mapping lies beside the model
                found[f"{rest} (twice)" if plain in found else plain] = tensor
    return sets


def _misfits(tensors: dict[str, Tensor], own: dict[str, Tensor]) -> tuple[list[str], list[str]]:
    """Return the names that only the model has, and those that only the file has."""
    filled = {id(own[name]) for name in tensors if name in own}  # a tied weight is saved under one of its names
    missing = [name for name, tensor in own.items() if isinstance(tensor, Tensor) and id(tensor) not in filled]
    return missing, [name for name in tensors if name not in own]


def _some(names: Collection[str]) -> str:
    return ", ".join(name or "(unnamed)" for name in list(names)[:3]) + f" and {len(names) - 3} more" * (len(names) > 3)
