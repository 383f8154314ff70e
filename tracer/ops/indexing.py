"""Operations that look cells up by index: `x[…]`, `x[…] = y`, embedding, gather and index_select."""

from typing import Any

from ..core.step import Step
from .entry import Arguments, Cell, Moved, Unsupported, Use, Wiring, aligned, axis_of, is_mask
from .formula import Expr, choose, formula, position, unravel
from .movement import cut


def _cell_of(use: Use) -> Expr:
    sizes = use.step.shape
    places = (0 if size == 1 else position(axis) for axis, size in zip(use.axes, sizes, strict=True))  # type: ignore[arg-type]
    return ["at", use.step.index, *places]


def _pick(index: Use) -> Moved:
    return Moved(None, _cell_of(index), "pick", by=index.step)


def embedding(step: Step, args: Arguments) -> Wiring:
    ids = aligned(args["input"], len(step.shape) - 1)
    return {"weight": Use(args["weight"], (_pick(ids), len(step.shape) - 1)), "input": ids}


def embedding_cell(cell: Cell) -> Expr:
    if cell.args.get("max_norm") is not None:  # the rows are shortened before they are read
        raise Unsupported
    _, table, row, column = cell.read("weight")
    return ["note", "embedding", ["at", table, cell.let("row", row), column]]


def gathered(step: Step, args: Arguments, index_rank: int | None = None) -> Wiring:
    source, rank = args["input"], len(step.shape)
    axis = axis_of(args["dim"], rank)
    index = aligned(args["index"], index_rank or rank)
    axes = [_pick(index) if n == axis else cut(n, range(step.shape[n]), size) for n, size in enumerate(source.shape)]
    return {"input": Use(source, tuple(axes)), "index": index}


def index_selected(step: Step, args: Arguments) -> Wiring:
    return gathered(step, args, index_rank=axis_of(args["dim"], len(step.shape)) + 1)


def _width(item: Any) -> int:
    """Return how many of the tensor's axes one item of a subscript takes."""
    return 0 if item is None or item is Ellipsis else len(item.shape) if is_mask(item) else 1


def _items(subscript: Any, rank: int) -> list[Any]:
    """Return the items of a subscript, with the ellipsis and the axes that it leaves out spelt as whole slices."""
    items = list(subscript) if isinstance(subscript, tuple) else [subscript]
    if any(isinstance(item, bool) or (is_mask(item) and not item.shape) for item in items):
        raise Unsupported
    place = items.index(Ellipsis) if Ellipsis in items else len(items)
    items[place : place + 1] = [slice(None)] * (rank - sum(map(_width, items)))
    return items


def _span(item: slice, size: int) -> range:
    bounds = (int(end.value.item()) if isinstance(end, Step) else end for end in (item.start, item.stop, item.step))  # type: ignore[union-attr]
    return range(size)[slice(*bounds)]


def _rank(item: Any) -> int:
    """Return the number of axes of a tensor or list of indices; 0 for any other item."""
    return 1 if is_mask(item) or isinstance(item, list) else len(item.shape) if isinstance(item, Step) else 0


def _block(items: list[Any]) -> tuple[int, int]:
    """Return where the axes of the index tensors start in the result, and how many they are.

    They stand in the place of those tensors if these are side by side, else first. Unlike NumPy, torch takes
    the plain integers out before it looks.
    """
    rest = [item for item in items if item is None or isinstance(item, slice) or _rank(item)]
    places = [place for place, item in enumerate(rest) if _rank(item)]
    together = places and places[-1] - places[0] == len(places) - 1
    return places[0] if together else 0, max(map(_rank, rest), default=0)


def subscripted(step: Step, args: Arguments) -> Wiring:
    source = args["input"]
    items = _items(args["index"], len(source.shape))
    start, count = _block(items)
    plain = (axis for axis in range(len(step.shape)) if not start <= axis < start + count)
    last = start + count - 1
    axes: list[int | Moved] = []
    indices: Wiring = {}
    for item in items:
        if item is None:
            next(plain)
            continue
        size = source.shape[len(axes)]
        if isinstance(item, slice):
            axes.append(cut(next(plain), _span(item, size), size))
        elif isinstance(item, int):
            axes.append(Moved(None, item % size, "pick"))
        elif isinstance(item, list):
            if not all(type(part) is int for part in item):
                raise Unsupported
            listing = choose(position(last), range(len(item)), [part % size for part in item]) if item else 0
            axes.append(Moved(last if count == 1 and sum(map(_rank, items)) == 1 else None, listing))
        elif is_mask(item):
            nth_true = ["rank", "m", item.size, ["at", item.index, *unravel("m", item.shape)], position(last)]
            axes += [Moved(None, place, "pick") for place in unravel(nth_true, item.shape)]
        else:
            index = indices[f"index{len(axes)}"] = aligned(item, last + 1)
            axes.append(Moved(None, ["%", _cell_of(index), size], "pick", by=item))
    return {"input": Use(source, tuple(axes))} | indices


def _region(step: Step, args: Arguments) -> tuple[list[Expr], list[Moved | int]]:
    """Return the conditions under which `x[…] = y` writes a cell, and for each axis of `x[…]` where that cell lies."""
    conditions: list[Expr] = []
    places: list[Moved | int] = []
    axis = 0
    for item in _items(args["index"], len(step.shape)):
        here = position(axis)
        if item is None:
            places.append(Moved(None, 0))
        elif isinstance(item, int):
            conditions.append(["==", here, item % step.shape[axis]])
        elif is_mask(item):
            conditions.append(_cell_of(aligned(item, axis + len(item.shape))))
            places.append(Moved(None, None))
        elif not isinstance(item, slice):
            raise Unsupported
        elif (span := _span(item, step.shape[axis])) == range(step.shape[axis]):
            places.append(axis)
        else:
            bound = {"i": here, "start": span.start, "stop": span.stop, "stride": span.step}
            conditions.append(formula("(i >= start and i < stop) and (i - start) % stride == 0", **bound))
            places.append(Moved(axis, formula("(i - start) // stride", **bound), "join"))
        axis += _width(item)
    if sum(isinstance(place, Moved) and place.at is None for place in places) > 1:
        raise Unsupported
    return conditions, places


def assigns_by_mask(step: Step) -> bool:
    return len(step.args) == 3 and is_mask(step.args[1])


def assigned(step: Step, args: Arguments) -> Wiring:
    wiring, value = {"input": aligned(args["input"], len(step.shape))}, args["value"]
    try:
        _, places = _region(step, args)
    except Unsupported:  # the axes stay what they were, whichever cells change
        return wiring
    if is_mask(mask := args["index"]):
        wiring["mask"] = aligned(mask, len(mask.shape))
    if isinstance(value, Step):
        met = ([Moved(None, 0)] * len(value.shape) + places)[len(places) :]
        axes = (
            place._replace(at=0) if size == 1 and isinstance(place, Moved) else place
            for place, size in zip(met, value.shape, strict=True)
        )
        wiring["value"] = Use(value, tuple(axes))
    return wiring


def assigned_cell(cell: Cell) -> Expr:
    conditions, _ = _region(cell.step, cell.args)
    value = cell.read("value")
    if "value" in cell.wiring and None in value:  # a value for each place where a mask is true
        raise Unsupported
    result = ["note", "written", value]
    for condition in conditions:
        result = ["if", condition, result, ["note", "not-written", cell.read("input")]]
    return result
