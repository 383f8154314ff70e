"""Copies of tensors that no later write can reach: in memory at first, in a scratch file once there are many."""

import ctypes
import sys
import tempfile
import threading
import weakref
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch._C import _DisableFuncTorch  # inside torch.func.grad, a copy would be a wrapper that dies with the call

from ..core.values import DTYPES, Array, Block, Value, numpy_dtype
from ..errors import BadInput

MEMORY_BYTES = 256 * 2**20  # copies past this total go to the scratch file
TRIM_BYTES = 64 * 2**20  # freed memory is handed back each time that the scratch file grows by this much
SHARE_BYTES = 2**13  # a smaller tensor is quicker copied than shared

DTYPE_NAMES = {
    dtype: str(dtype).removeprefix("torch.") for dtype in vars(torch).values() if isinstance(dtype, torch.dtype)
}


class Nature(NamedTuple):
    """What follows from a tensor's dtype and dispatch keys alone, so that it is worked out once."""

    dtype: str
    unreadable: str | None  # None for an ordinary dense tensor, else why its elements cannot be copied
    literal: bool  # its memory holds its values, with no pending conjugation or negation
    on_cpu: bool


_NATURES: dict[tuple[int, torch.dtype], Nature] = {}


def nature_of(tensor: Tensor) -> Nature:
    keys = torch._C._dispatch_keys(tensor)
    key = (keys.raw_repr(), tensor.dtype)
    if key not in _NATURES:
        reasons = {
            "nested": tensor.is_nested,
            "sparse": tensor.layout is not torch.strided,
            "vmap": torch._C._functorch.is_functorch_wrapped_tensor(tensor),
            "meta": tensor.is_meta,
            "exotic": DTYPE_NAMES[tensor.dtype] not in DTYPES or keys.has(torch._C.DispatchKey.Python),
        }
        unreadable = next((reason for reason, applies in reasons.items() if applies), None)
        literal = not (tensor.is_conj() or tensor.is_neg())
        _NATURES[key] = Nature(DTYPE_NAMES[tensor.dtype], unreadable, literal, tensor.is_cpu)
    return _NATURES[key]


def why_unreadable(tensor: Tensor) -> str | None:
    return nature_of(tensor).unreadable


def flat_view(dense: Tensor) -> Array:
    """A dense CPU tensor's memory. Unlike `.numpy()`, it takes any dtype and leaves copy-on-write memory shared."""
    dtype = numpy_dtype(DTYPE_NAMES[dense.dtype])
    if not dense.numel():
        return np.empty(0, dtype)
    memory = (ctypes.c_char * dense.nbytes).from_address(dense.const_data_ptr())  # type: ignore[attr-defined]
    memory.owner = dense  # type: ignore[attr-defined]  # keeps the memory alive
    return np.frombuffer(memoryview(memory), dtype)


def to_tensor(array: Array) -> Tensor:
    """A recorded value as a tensor of its own."""
    raw = np.array(array, order="C").reshape(-1).view(np.uint8)
    dtype = getattr(torch, array.dtype.name)
    return torch.from_numpy(raw).view(dtype).reshape(array.shape) if raw.size else torch.empty(array.shape, dtype=dtype)


class _TensorBlock(Block):
    __slots__ = ("tensor",)

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor

    def read(self) -> Array:
        with torch._C.DisableTorchFunction():
            return flat_view(self.tensor)


def _trim_heap() -> None:
    """Our small records land in the holes that freed tensors leave. glibc then neither reuses nor returns the holes."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


class _Scratch:
    """A nameless temporary file, which lives as long as a block in it."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        self.lock = threading.Lock()
        weakref.finalize(self, self.file.close)


class _ScratchBlock(Block):
    __slots__ = ("dtype", "in_use", "scratch", "size", "start")

    def __init__(self, scratch: _Scratch, flat: Array) -> None:
        self.scratch, self.dtype, self.size = scratch, flat.dtype, flat.size
        self.in_use: weakref.ref[Array] | None = None  # readers at the same time share one array
        with scratch.lock:
            self.start = scratch.file.seek(0, 2)
            scratch.file.write(flat.view(np.uint8).data)
        if self.start % TRIM_BYTES + flat.nbytes >= TRIM_BYTES:
            _trim_heap()

    def read(self) -> Array:
        flat = self.in_use() if self.in_use else None
        if flat is None:
            flat = np.empty(self.size, self.dtype)
            with self.scratch.lock:
                self.scratch.file.seek(self.start)
                self.scratch.file.readinto(flat.view(np.uint8).data)
            self.in_use = weakref.ref(flat)
        return flat


def is_dense(tensor: Tensor) -> bool:
    """Whether its elements fill one run of memory, each once, in any order of the axes."""
    if tensor.is_contiguous():
        return True
    expected = 1
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size != 1 and stride != expected:
            return False
        expected *= size
    return True


def as_plain(tensor: Tensor) -> Tensor:
    """The same elements, dense and on the CPU. It may share memory with `tensor`."""
    with _DisableFuncTorch():
        plain = tensor.detach().cpu().resolve_conj().resolve_neg()
        return plain if is_dense(plain) else plain.contiguous()


def borrowed(tensor: Tensor) -> Array:
    """The tensor's present elements, for reading at once."""
    plain = as_plain(tensor)
    return Value(_TensorBlock(plain), tuple(plain.shape), plain.stride(), 0).read()


def unshare(tensor: Tensor) -> None:
    """Give copy-on-write memory an owner before it is resized: torch fails on the first write after that otherwise."""
    if why_unreadable(tensor) is None:
        tensor.data_ptr()


class Snapshots:
    def __init__(self) -> None:
        self.held = 0
        self.scratch: _Scratch | None = None

    def share(self, tensor: Tensor, shape: tuple[int, ...], lasting: bool) -> Value | None:
        """The value without a copy: torch makes one if either side is ever written, through `.data` too.

        NumPy arrays and mapped files write behind torch's back, but memory that they can reach is never resizable.
        A `lasting` tensor, such as a weight, stays in memory anyway and is not counted.
        """
        storage, size = tensor.untyped_storage(), 0 if lasting else tensor.nbytes
        if (size and self.held + size > MEMORY_BYTES) or not storage.resizable() or (lasting and storage.is_shared()):
            return None
        self.held += size
        with _DisableFuncTorch():
            return Value(_TensorBlock(tensor.detach()._lazy_clone()), shape, tensor.stride(), 0)

    def take(self, tensor: Tensor, shape: tuple[int, ...]) -> Value:
        """A copy. A dense tensor keeps its strides."""
        size = tensor.nbytes
        if self.held + size <= MEMORY_BYTES:
            self.held += size
            with _DisableFuncTorch():
                copy = tensor.detach().clone() if tensor.is_cpu else tensor.detach().cpu()
        else:
            plain = as_plain(tensor)
            try:
                self.scratch = self.scratch or _Scratch()
                return Value(_ScratchBlock(self.scratch, flat_view(plain)), shape, plain.stride(), 0)
            except OSError as error:
                raise BadInput(
                    f"{tempfile.gettempdir()}: cannot hold the recorded values: {error.strerror}. "
                    "Set TMPDIR to a folder with more room, or keep fewer values."
                ) from error
        return Value(_TensorBlock(copy), shape, copy.stride(), 0)
