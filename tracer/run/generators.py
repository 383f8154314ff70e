"""Tensors that a scenario writes out or generates."""

import math

import torch
from torch import Tensor

from ..scenario.inputs import Input


def generate(spec: Input, seed: int) -> Tensor:
    """Return the tensor on the CPU. Floats are drawn as float32 and written as float64, whatever the final dtype."""
    if spec.kind == "values":
        tensor = torch.tensor(spec.values)
        return torch.tensor(spec.values, dtype=torch.float64) if tensor.is_floating_point() else tensor
    shape = getattr(spec, spec.kind)
    dice = torch.Generator().manual_seed(seed if spec.seed is None else spec.seed)
    low, high = spec.low or 0, 1 if spec.high is None else spec.high
    match spec.kind:
        case "ones" | "zeros":
            return torch.full(shape, float(spec.kind == "ones"))
        case "rand":
            return torch.rand(shape, generator=dice) * (high - low) + low
        case "randn":
            return torch.randn(shape, generator=dice) * (1 if spec.std is None else spec.std)
        case "randint":
            return torch.randint(int(low), int(high), shape, generator=dice)
        case "tril":
            return torch.ones(shape, dtype=torch.bool).tril(spec.diagonal or 0)
        case "triu":
            return torch.ones(shape, dtype=torch.bool).triu(spec.diagonal or 0)
    start, by = spec.start or 0, 1 if spec.by is None else spec.by
    counted = torch.arange(math.prod(shape)).reshape(shape)
    return counted.double() * by + start if start % 1 or by % 1 else counted * int(by) + int(start)


def why_not(tensor: Tensor, dtype: torch.dtype) -> str | None:
    """Return why an integer or boolean dtype would change these values, if it would."""
    if dtype.is_floating_point or dtype.is_complex or tensor.dtype == dtype:
        return None
    changed = tensor[tensor.to(dtype).to(tensor.dtype) != tensor]
    return f"{changed[0].item():g} does not fit {str(dtype).removeprefix('torch.')}" if changed.numel() else None
