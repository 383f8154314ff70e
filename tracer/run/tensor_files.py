"""Reading tensors from safetensors, PyTorch and NumPy files, without running any code in them."""

import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor

from ..scenario.schema import Scenario
from .pickles import load_pickle

_ADVICE = "Save it with torch.save(model.state_dict(), path), safetensors or numpy.save."


def _read(path: Path) -> Any:
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):  # of a read-only array, or a protocol
        start = file.read(9)
        file.seek(0)
        if start.startswith(np.lib.format.MAGIC_PREFIX):
            array = np.load(path, mmap_mode="r", allow_pickle=False)
            return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), copy=False))
        return load_file(path) if start[8:] == b"{" else load_pickle(file)  # safetensors: a length, then JSON


def _tensors_in(value: Any, keys: tuple[str, ...], seen: set[int]) -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        yield "/".join(keys), value
    elif isinstance(value, Mapping | list | tuple) and id(value) not in seen:
        seen.add(id(value))
        for key, member in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _tensors_in(member, (*keys, str(key)), seen)


def read_tensors(scenario: Scenario, key: str, relative: str) -> dict[str, Tensor]:
    """Return a file's tensors by name. A `/` joins the keys of nested containers, and a lone tensor has the name "".

    The tensors may be mapped from the file: copy them before any write.
    """
    path = scenario.file_at(key, relative)
    try:
        tensors = dict(_tensors_in(_read(path), (), set()))
    except Exception as error:  # each reader has many of its own
        cause = (str(error).strip() or type(error).__name__).splitlines()[0].partition(". ")[0].rstrip(".")
        raise scenario.blame(key, f"cannot read {relative} as a file of tensors: {cause}. {_ADVICE}") from None
    if not tensors:
        raise scenario.blame(key, f"{relative} holds no tensor. {_ADVICE}")
    return tensors
