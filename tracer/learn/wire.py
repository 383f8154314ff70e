"""The messages between the examiner and a solution's process: JSON with tensors and traces in it, and never code."""

import json
from base64 import b64decode, b64encode
from typing import Any

import numpy as np
import torch

from ..core.index import Decoder, encode
from ..core.step import Call, Step
from ..core.trace import Trace
from ..core.values import DTYPES, ArrayBlock, Block, numpy_dtype


def pack(message: Any) -> bytes:
    return json.dumps(message, default=_tagged).encode()


def unpack(data: bytes) -> Any:
    """Return the message. Bytes that are no message raise one of `Decoder.FAULTS`."""
    return json.loads(data, object_hook=_untagged)


def _tagged(item: object) -> dict[str, Any]:
    match item:
        case np.ndarray():
            return {"$array": [item.dtype.name, item.shape, b64encode(item.tobytes()).decode()]}
        case torch.Tensor():
            return {"$tensor": item.numpy(force=True)}
        case Trace():
            index, blocks = encode(item.contents)
            parts: list[Step | Call] = [*item.nodes, *item.calls]
            for part, entry in zip(parts, index["nodes"] + index["calls"], strict=True):
                if part.source:  # an index leaves out folders, by which the examiner tells the student's lines
                    index["lines"][entry["line"]] = part.source
            return {"$trace": [index, [block.read() for block in blocks], item.output]}
    raise TypeError(f"a message cannot hold a {type(item).__name__}")


def _untagged(item: dict[str, Any]) -> Any:
    if "$array" in item:
        dtype, shape, data = item["$array"]
        if dtype not in DTYPES:
            raise ValueError("an array of unknown type")
        return np.frombuffer(b64decode(data), numpy_dtype(dtype)).reshape(shape)
    if "$tensor" in item:
        return torch.from_numpy(item["$tensor"].copy())
    if "$trace" in item:
        index, arrays, output = item["$trace"]
        blocks: list[tuple[Block, str, int]] = [(ArrayBlock(each), each.dtype.name, each.size) for each in arrays]
        trace = Trace(Decoder(index, blocks).decode())
        trace.output = output
        return trace
    return item
