"""What the hot path writes down for one tensor: the least from which its step can be made later."""

import weakref
from typing import Any

from torch import Tensor

from ..core.step import Role, Step
from ..core.values import Value
from .sites import Site
from .snapshots import DTYPE_NAMES, Spilled, value_of

Owner = tuple[Role, str, str]  # of a parameter or buffer: which of the two it is, its module and its name
Operation = tuple[tuple[Any, ...], dict[str, Any], Site]  # frozen arguments and keyword arguments, and their place
View = tuple["Note", tuple[int, ...], tuple[int, ...], Any]  # the note that has the copy; shape, strides and offset


class Note(weakref.ref[Tensor]):
    """One tensor at one moment, and a weak reference to it.

    `Ledger.read` sets every field. A constructor written in Python would cost several times as much.
    """

    __slots__ = ("epoch", "in_place", "kept", "member", "op", "operation", "owner", "role", "same", "version")
    __eq__, __ne__, __hash__ = object.__eq__, object.__ne__, object.__hash__  # a reference would compare its tensor

    role: Role
    op: str
    kept: "Tensor | Spilled | View | Step"  # a copy in memory or on disk, a place in another's, or the step once made
    epoch: int  # the ledger's, when the tensor was last known to hold this value
    version: int | None  # torch's own write count misses `.data`, but catches writes in scripted or native code
    owner: Owner | None
    operation: Operation | None
    member: int | None  # which result of the operation
    in_place: bool
    same: "Note | None"  # the first note of this very value, if the tensor is only another Python object for it

    @property
    def step(self) -> Step:
        """Its step. The replay adds the call and the operands."""
        kept = self.kept
        if isinstance(kept, Step):
            return kept
        if isinstance(kept, Tensor):
            value, dtype = value_of(kept), DTYPE_NAMES[kept.dtype]
        elif isinstance(kept, Spilled):
            value, dtype = kept
        else:
            whole, shape, strides, offset = kept
            assert whole.step.stored is not None
            value, dtype = Value(whole.step.stored.block, (*shape,), strides, offset), whole.step.dtype
        step = self.kept = Step(self.role, self.op, value.shape, dtype, stored=value)
        return step

    @property
    def missing(self) -> str | None:
        return self.kept.missing if type(self.kept) is Step else None
