"""Reading tensors from .safetensors, .pt and .npy files, without running any code in them."""

import pickle
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor

from ..scenario.schema import Scenario

_TORCH = (".pt", ".pth", ".bin", ".ckpt", ".params")
_WRAPPERS = ("state_dict", "model_state_dict", "model")  # where training scripts put the weights


def _read(path: Path) -> Any:
    if path.suffix.lower() == ".safetensors":
        return load_file(path)
    with warnings.catch_warnings(action="ignore"):  # of a read-only array, or of a pickle's protocol
        if path.suffix.lower() in _TORCH:
            return torch.load(path, map_location="cpu", weights_only=True)
        array = np.load(path, mmap_mode="r", allow_pickle=False)
        return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), copy=False))


def read_tensors(scenario: Scenario, key: str, relative: str) -> dict[str, Tensor]:
    """By name; a lone tensor has the name "". They may be mapped from the file: copy them before any write."""
    path = scenario.file_at(key, relative)
    if path.suffix.lower() not in (".safetensors", ".npy", *_TORCH):
        raise scenario.blame(key, f"cannot tell what {relative} is by its ending. Use .safetensors, .pt or .npy.")
    try:
        found = _read(path)
    except pickle.UnpicklingError:
        raise scenario.blame(
            key,
            f"{relative} is damaged, or holds Python objects, which could run code and so are not read. "
            "Save only tensors: torch.save(model.state_dict(), path).",
        ) from None
    except Exception as error:  # each reader has many of its own
        cause = (str(error).strip() or type(error).__name__).splitlines()[0].partition(". ")[0].rstrip(".")
        raise scenario.blame(key, f"cannot read {relative} as a {path.suffix} file: {cause}. Save it again.") from None
    if isinstance(found, Mapping):
        found = next((found[name] for name in _WRAPPERS if isinstance(found.get(name), Mapping)), found)
    members = found.items() if isinstance(found, Mapping) else [("", found)]
    tensors = {str(name): tensor for name, tensor in members if isinstance(tensor, Tensor)}
    if not tensors:
        raise scenario.blame(key, f"{relative} holds no tensor. Save one, or a model's state_dict().")
    return tensors
