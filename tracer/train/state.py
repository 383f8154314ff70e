"""Everything that a training run changes, as the tensors of one file, so that the run can go on from there."""

import random
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn


def weights_of(model: nn.Module) -> dict[str, Tensor]:
    """Return a copy of the model's state_dict that safetensors can save."""
    return _copied(model.state_dict())


def _copied(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: t.detach().to("cpu", memory_format=torch.contiguous_format, copy=True) for name, t in tensors.items()}


def get_state(model: nn.Module, optimizer: torch.optim.Optimizer, device: torch.device) -> dict[str, Tensor]:
    """Return the weights, the buffers, the optimiser's moments and the state of each random generator."""
    state = {f"model/{name}": tensor for name, tensor in model.state_dict().items()}
    state |= {f"buffer/{name}": t for name, t in model.named_buffers() if f"model/{name}" not in state}
    for index, moments in optimizer.state_dict()["state"].items():
        state |= {f"optimizer/{index}/{name}": tensor for name, tensor in moments.items()}
    state["random/torch"] = torch.get_rng_state()
    if device.type != "cpu":
        state["random/device"] = torch.get_device_module(device).get_rng_state(device)
    _, words, gauss = random.getstate()
    state["random/python"] = torch.tensor([*words, torch.nan if gauss is None else gauss], dtype=torch.float64)
    _, keys, *rest = np.random.get_state()
    state["random/numpy"] = torch.from_numpy(np.concatenate([keys, rest], dtype=np.float64))
    return _copied(state)


def set_state(
    model: nn.Module, optimizer: torch.optim.Optimizer, device: torch.device, state: dict[str, Tensor]
) -> None:
    """Put back what `get_state` returned."""

    def under(prefix: str) -> dict[str, Tensor]:
        return {name.removeprefix(prefix): t.clone() for name, t in state.items() if name.startswith(prefix)}

    model.load_state_dict(under("model/"))
    for name, buffer in under("buffer/").items():
        owner, _, local = name.rpartition(".")
        setattr(model.get_submodule(owner), local, buffer.to(device))
    indices = {int(name.partition("/")[0]) for name in under("optimizer/")}
    optimizer.load_state_dict(optimizer.state_dict() | {"state": {i: under(f"optimizer/{i}/") for i in indices}})
    torch.set_rng_state(state["random/torch"])
    if device.type != "cpu":
        torch.get_device_module(device).set_rng_state(state["random/device"], device)
    *words, gauss = state["random/python"].tolist()
    random.setstate((random.getstate()[0], tuple(map(int, words)), None if np.isnan(gauss) else gauss))
    *keys, position, has_gauss, gauss = state["random/numpy"].tolist()
    np.random.set_state(("MT19937", np.array(keys, dtype=np.uint32), int(position), int(has_gauss), gauss))
