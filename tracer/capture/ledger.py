"""Which step each live tensor holds now.

A tensor's identity does not settle that: a write through any view changes it. So each storage has a list of
the writes to it, and a tensor whose storage was written since we last saw it is read again.
"""

import dataclasses
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..core.step import STATE_ROLES, Opaque, Role, Step
from ..core.values import Block, Value, summarise
from .snapshots import DTYPE_NAMES, SHARE_BYTES, Snapshots, borrowed, is_dense, nature_of, why_unreadable

_PLAIN = frozenset({type(None), bool, int, float, str, complex, type(...)})
_TENSORS = (Tensor, torch.nn.Parameter)
_MAX_DEPTH = 8
_MAX_LITERAL = 4096  # a longer list of numbers is not kept as an argument


class Memory:
    """What we know of one storage."""

    __slots__ = ("block", "dtype", "exposed", "first", "ref", "writes")

    def __init__(self, storage: torch.UntypedStorage) -> None:
        self.ref = weakref.ref(storage)
        self.writes: list[Step | None] = []  # None is a write that no step made
        self.block: Block | None = None  # a copy of all of it, as it is now
        self.dtype = ""
        self.first: Step | None = None  # the step for which the block was copied
        self.exposed = False  # to code that may write it unseen, so it is compared at every use


class Entry:
    __slots__ = ("memory", "ref", "step", "version", "writes")

    def __init__(self, tensor: Tensor, step: Step, memory: Memory | None) -> None:
        self.ref = weakref.ref(tensor)
        self.step = step
        self.memory = memory
        self.writes = len(memory.writes) if memory else 0
        # torch's own write count misses `.data`, but catches writes in scripted or native code.
        self.version = None if tensor.is_inference() else tensor._version


def _same_bits(step: Step, tensor: Tensor) -> bool:
    old = step.value
    if old is None or step.shape != tensor.shape or step.dtype != DTYPE_NAMES[tensor.dtype]:
        return False
    bits = f"u{old.itemsize}" if old.itemsize <= 8 else "V16"
    return bool(np.array_equal(old.view(bits), borrowed(tensor).view(bits)))


class Ledger:
    def __init__(
        self, add: Callable[[Step, Tensor], None], identify: Callable[[Tensor], tuple[Role, str, str] | None]
    ) -> None:
        self.add = add  # appends a step to the trace
        self.identify = identify  # the role, module and name of a parameter or buffer
        self.snapshots = Snapshots()
        self.entries: dict[int, Entry] = {}
        self.memories: dict[int, Memory] = {}
        self.skip: str | None = None  # why values are not kept at present: filtered, or summary

    def forget(self) -> None:
        self.entries.clear()
        self.memories.clear()
        del self.add, self.identify  # they refer to the tape, which refers to this

    def entry(self, tensor: Tensor) -> Entry | None:
        entry = self.entries.get(id(tensor))
        return entry if entry is not None and entry.ref() is tensor else None

    def memory(self, tensor: Tensor) -> Memory:
        storage = tensor.untyped_storage()
        memory = self.memories.get(id(storage))
        if memory is None or memory.ref() is not storage:
            memory = self.memories[id(storage)] = Memory(storage)
        return memory

    def written(self, tensor: Tensor) -> None:
        if why_unreadable(tensor) is None:
            memory = self.memory(tensor)
            memory.block = None
            memory.writes.append(None)

    def expose(self, tensor: Tensor) -> None:
        if why_unreadable(tensor) is None:
            self.memory(tensor).exposed = True

    def rebound(self, tensor: Tensor) -> None:
        if entry := self.entry(tensor):
            entry.writes = -1

    def read(self, tensor: Tensor, role: Role, op: str) -> tuple[Step, Memory | None]:
        """A new step that holds the tensor's present value. A view shares the copy of what it looks at."""
        dtype, unreadable, literal, on_cpu = nature_of(tensor)
        if unreadable:
            return Step(role, op, () if unreadable == "nested" else (*tensor.shape,), dtype, missing=unreadable), None
        shape = (*tensor.shape,)
        step = Step(role, op, shape, dtype)
        memory = self.memory(tensor)
        if self.skip:
            step.missing = self.skip
            if self.skip == "summary":
                step.stored_summary = summarise(borrowed(tensor))
        elif memory.block and memory.dtype == dtype and literal and not memory.exposed:
            step.stored = Value(memory.block, shape, tensor.stride(), tensor.storage_offset())  # type: ignore[arg-type]
        else:
            size, lasting = tensor.nbytes, role in STATE_ROLES
            whole = literal and size == tensor.untyped_storage().nbytes() and is_dense(tensor)
            fresh = role == "op" and memory.first is None and not memory.writes
            if size >= SHARE_BYTES and whole and on_cpu and (lasting or fresh) and not memory.exposed:
                step.stored = self.snapshots.share(tensor, shape, lasting)
            step.stored = step.stored or self.snapshots.take(tensor, shape)
            if whole:
                memory.block, memory.dtype, memory.first = step.stored.block, dtype, step
        return step, memory

    def hold(self, tensor: Tensor, step: Step, memory: Memory | None) -> None:
        self.entries[id(tensor)] = Entry(tensor, step, memory)

    def step_of(self, tensor: Tensor, stranger: Role = "constant") -> Step:
        """The step whose value the tensor holds now. A tensor not seen before gets the role `stranger`."""
        entry = self.entries.get(id(tensor))
        if entry is None or entry.ref() is not tensor:
            return self._meet(tensor, stranger)
        memory, old = entry.memory, entry.step
        if memory is None:
            return old
        written = entry.writes != len(memory.writes) or (entry.version is not None and entry.version != tensor._version)
        if not written and not memory.exposed:
            if old.missing == "filtered" and not self.skip:  # a kept module reads it, so it is kept after all
                old.stored, old.missing = self.read(tensor, old.role, old.op)[0].stored, None
            return old
        if _same_bits(old, tensor) or (old.stored is None and not written):
            self.hold(tensor, old, self.memory(tensor))
            return old
        writes = memory.writes[max(entry.writes, 0) :]
        if not writes:
            self.written(tensor)
        return self._renew(tensor, (old, *(write for write in writes if write is not None)))

    def _renew(self, tensor: Tensor, sources: tuple[Step, ...]) -> Step:
        """The tensor was changed through another one that shares its memory."""
        known = self.identify(tensor)
        step, memory = self.read(tensor, known[0] if known else "op", "update")
        step.sources = sources
        if known:
            _, step.module, step.variable = known
        else:
            step.variable = "update"
        self.hold(tensor, step, memory)
        self.add(step, tensor)
        return step

    def _meet(self, tensor: Tensor, stranger: Role) -> Step:
        known = self.identify(tensor)
        role = known[0] if known else stranger
        if role != "parameter" and why_unreadable(tensor) is None and not tensor.untyped_storage().resizable():
            self.expose(tensor)  # it shares its memory with a NumPy array
        step, memory = self.read(tensor, role, role)
        first = memory.first if memory else None
        if role == "constant" and first and first is not step and step.stored and first.stored == step.stored:
            step = first  # another Python object for a tensor that we know
        else:
            if known:
                _, step.module, step.variable = known
            self.add(step, tensor)
        self.hold(tensor, step, memory)
        return step

    def freeze_each(self, items: Iterable[Any], convert: Callable[[Tensor], Step]) -> tuple[Any, ...]:
        """`freeze` for an argument list, with the two usual kinds of argument handled on the spot."""
        frozen = []
        for item in items:
            kind = type(item)
            frozen.append(convert(item) if kind in _TENSORS else item if kind in _PLAIN else self.freeze(item, convert))
        return tuple(frozen)

    def freeze(self, item: Any, convert: Callable[[Tensor], Step], inside: tuple[int, ...] = ()) -> Any:
        """Nested arguments as plain data that cannot change, with `convert(tensor)` in the place of each tensor."""
        kind = type(item)
        if kind in _PLAIN:
            return item
        if isinstance(item, Tensor):
            return convert(item)
        if len(inside) < _MAX_DEPTH and id(item) not in inside:
            inside = (*inside, id(item))
            if isinstance(item, tuple | list) and (len(item) <= _MAX_LITERAL or isinstance(item[0], Tensor)):
                parts = [part if type(part) in _PLAIN else self.freeze(part, convert, inside) for part in item]
                return tuple(parts) if isinstance(item, tuple) else parts
            if kind is slice:
                return slice(*self.freeze((item.start, item.stop, item.step), convert, inside))
            if isinstance(item, Mapping):
                return {str(key): self.freeze(part, convert, inside) for key, part in item.items()}
            if dataclasses.is_dataclass(kind):
                names = [field.name for field in dataclasses.fields(item)]
                return {name: self.freeze(getattr(item, name, None), convert, inside) for name in names}
            if isinstance(item, np.generic | np.ndarray) and item.size <= _MAX_LITERAL and item.dtype.kind in "biufc":
                return self.freeze(item.tolist(), convert, inside)
        if tensors := {key: part for key, part in getattr(item, "__dict__", {}).items() if isinstance(part, Tensor)}:
            return {name: convert(tensor) for name, tensor in tensors.items()}  # an object of the user's own
        if isinstance(item, torch.dtype | torch.device):
            return str(item).removeprefix("torch.")
        for plain in (int, float):
            if isinstance(item, plain):
                return plain(item)
        return Opaque(kind.__name__)
