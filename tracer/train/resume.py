"""What a later process needs to go on with a training run, as the tensors of one safetensors file."""

import json
import random
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .loop import device_of


def savable(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return copies that safetensors can save: contiguous, on the CPU, and sharing no memory."""
    return {name: t.detach().to("cpu", memory_format=torch.contiguous_format, copy=True) for name, t in tensors.items()}


def resume_point(model: nn.Module, optimizer: torch.optim.Optimizer, progress: Any) -> dict[str, Tensor]:
    """Return the weights, the buffers, the optimiser's moments, each random generator's state, and `progress`."""
    point = model.state_dict(prefix="model/")
    point |= {f"buffer/{name}": t for name, t in model.named_buffers() if f"model/{name}" not in point}
    for index, moments in optimizer.state_dict()["state"].items():
        point |= {f"optimizer/{index}/{name}": tensor for name, tensor in moments.items()}
    point["random/torch"] = torch.get_rng_state()
    if (device := device_of(model)).type != "cpu":
        point["random/device"] = torch.get_device_module(device).get_rng_state(device)
    plain = json.dumps([progress, random.getstate(), np.random.get_state()], default=np.ndarray.tolist)
    return savable(point | {"json": torch.frombuffer(bytearray(plain, "ascii"), dtype=torch.uint8)})


def resume(model: nn.Module, optimizer: torch.optim.Optimizer, point: dict[str, Tensor]) -> Any:
    """Load what `resume_point` returned, and return its `progress`."""

    def under(prefix: str) -> dict[str, Tensor]:
        return {name.removeprefix(prefix): t.clone() for name, t in point.items() if name.startswith(prefix)}

    device = device_of(model)
    model.load_state_dict(under("model/"))
    for name, buffer in under("buffer/").items():
        path, _, local = name.rpartition(".")
        setattr(model.get_submodule(path), local, buffer.to(device))
    indices = {int(name.partition("/")[0]) for name in under("optimizer/")}
    optimizer.load_state_dict(optimizer.state_dict() | {"state": {i: under(f"optimizer/{i}/") for i in indices}})
    torch.set_rng_state(point["random/torch"])
    if device.type != "cpu":
        torch.get_device_module(device).set_rng_state(point["random/device"], device)
    progress, (version, words, gauss), numpy_state = json.loads(point["json"].numpy().tobytes())
    random.setstate((version, tuple(words), gauss))
    np.random.set_state(tuple(numpy_state))
    return progress
