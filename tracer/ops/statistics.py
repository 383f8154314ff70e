"""Operations that combine the cells along some axes: softmax, norms, reductions, rankings and losses."""

import math

from ..core.step import Step
from ..core.values import limits_of
from .formula import Expr, formula, position, unravel
from .kinds import Arguments, Cell, Unsupported, Use, Wiring, aligned, axis_of, listed


def dims(args: Arguments) -> tuple[int, ...]:
    """No `dim`, or an empty one, means every axis. `x.var(False)` has a flag in its place."""
    rank, dim = len(args["input"].shape), args["dim"]
    if dim is None or isinstance(dim, bool) or not listed(dim) or not rank:
        return tuple(range(rank))
    return tuple(sorted(axis_of(each, rank) for each in listed(dim)))


def softmax_dim(args: Arguments) -> tuple[int, ...]:
    implicit = 0 if len(args["input"].shape) in (0, 1, 3) else 1  # torch's old default
    return dims(args | {"dim": implicit} if args["dim"] is None else args)


def softmax(cell: Cell) -> Expr:
    count, each = cell.along()
    bound = {"count": count, "each": each, "x": cell.read("input")}
    cell.let("largest", formula("fold('max', k, count, each)", **bound))
    cell.let("total", formula("fold('+', k, count, exp(each - largest))", **bound))
    if "log" in cell.step.op:
        cell.scale = 1
        return formula("note('log-softmax', x - largest - ln(total))", **bound)
    cell.scale = formula("result * min(largest - x, 1000)", **bound)
    share = formula("exp(x - largest) / total", **bound)
    text = "note('all-hidden', p) if largest == -inf else note('hidden', p) if x == -inf else note('softmax', p)"
    return formula(text, p=share, **bound)


def trailing(args: Arguments) -> tuple[int, ...]:
    rank = len(args["input"].shape)
    return tuple(range(rank - len(listed(args["normalized_shape"])), rank))


def of_channels(args: Arguments) -> tuple[int, ...]:
    """No axis at all where the running statistics stand in for the input's own."""
    inner = tuple(range(2, len(args["input"].shape)))
    if "num_groups" in args:
        return (1, *inner)
    if "use_input_stats" in args:
        return inner if args["use_input_stats"] else ()
    return (0, *inner) if args["training"] else ()


def per_channel(step: Step, args: Arguments) -> Wiring:
    wiring = {name: Use(item, (1,)) for name, item in args.items() if isinstance(item, Step)}
    return wiring | {"input": aligned(args["input"], len(step.shape))}


def standardise(cell: Cell) -> Expr:
    op = cell.step.op
    count, each = _group(cell) if op == "group_norm" else cell.along()
    bound = {name: cell.read(name) for name in ("input", "weight", "bias", "eps")} | {"count": count, "each": each}
    if cell.over:
        cell.let("mean", formula("fold('+', k, count, each) / count", **bound))
        cell.let("variance", formula("fold('+', k, count, (each - mean) ** 2) / count", **bound))
    else:
        cell.let("mean", cell.read("running_mean"))
        cell.let("variance", cell.read("running_var"))
    cell.let("epsilon", bound["eps"])
    spread = "(abs(input) + abs(mean)) / sqrt(variance + epsilon)"
    cell.scale = formula(f"abs(({spread} + 1) * weight) + abs(0 + bias)", **bound)
    result = formula("(input - mean) / sqrt(variance + epsilon) * weight + bias", **bound)
    if not cell.over:
        return ["note", "running", result]
    note = op.replace("_", "-")
    return ["note", note, formula("note('constant', x) if variance <= (1e-15 * mean) ** 2 else x", x=result)]


def _group(cell: Cell) -> tuple[int, Expr]:
    shape = cell.step.shape
    sizes = [shape[1] // cell.args["num_groups"], *shape[2:]]
    places = dict(enumerate(unravel("k", sizes), 1))
    places[1] = formula("i1 // size * size + channel", size=sizes[0], channel=places[1])
    return math.prod(sizes), cell.read("input", places)


def rms(cell: Cell) -> Expr:
    count, each = cell.along()
    cell.let("mean_square", formula("fold('+', k, count, each ** 2) / count", count=count, each=each))
    default = limits_of("float64" if cell.step.dtype == "float64" else "float32")[0]
    cell.let("epsilon", default if cell.args["eps"] is None else cell.args["eps"])
    text = "note('rms-norm', input / sqrt(mean_square + epsilon) * weight)"
    return formula(text, input=cell.read("input"), weight=cell.read("weight"))


def _length(cell: Cell, p: float | str | None) -> Expr:
    count, each = cell.along()
    if p in (2, "fro", None):
        return formula("sqrt(fold('+', k, count, each ** 2))", count=count, each=each)
    if isinstance(p, str) or not 0 < p < math.inf:
        raise Unsupported("form")
    return formula("fold('+', k, count, abs(each) ** p) ** (1 / p)", count=count, each=each, p=p)


def normalize(cell: Cell) -> Expr:
    cell.let("length", _length(cell, cell.args["p"]))
    return formula("input / max(length, eps)", input=cell.read("input"), eps=cell.args["eps"])


def reduced(step: Step, args: Arguments) -> Wiring:
    source, over, rank = args["input"], dims(args), len(step.shape)
    kept = iter(axis for axis in range(rank) if rank < len(source.shape) or axis not in over)
    return {
        "input": Use(source, tuple(rank + axis if axis in over else next(kept) for axis in range(len(source.shape))))
    }


_REDUCTIONS = {
    "sum": "fold('+', k, count, each)",
    "mean": "fold('+', k, count, each) / count",
    "prod": "fold('*', k, count, each)",
    "max": "fold('max', k, count, each)",
    "min": "fold('min', k, count, each)",
    "argmax": "note('position-of-largest', rank(k, count, each, 0))",
    "argmin": "note('position-of-smallest', rank(k, count, -each, 0))",
    "any": "note('any', fold('+', k, count, value(each != 0)) > 0)",
    "all": "note('all', fold('+', k, count, value(each != 0)) == count)",
    "count_nonzero": "fold('+', k, count, value(each != 0))",
}


def reduction(cell: Cell) -> Expr:
    op = {"amax": "max", "amin": "min"}.get(cell.step.op, cell.step.op)
    count, each = cell.along()
    if "norm" in op:
        return _length(cell, cell.args.get("ord", cell.args.get("p")))
    if op == "logsumexp":
        cell.let("largest", formula(_REDUCTIONS["max"], count=count, each=each))
        cell.scale = formula("abs(largest) + 1")
        text = "largest + ln(fold('+', k, count, exp(each - largest))) if abs(largest) < inf else largest"
        return formula(text, count=count, each=each)
    if op in ("sum", "mean"):
        cell.scale = formula(_REDUCTIONS[op], count=count, each=["abs", each])
    op = f"arg{op}" if cell.step.member else op
    if op == "argmax":
        cell.let("largest", formula(_REDUCTIONS["max"], count=count, each=each))
    return formula(_REDUCTIONS[op], count=count, each=each)


def deviation(cell: Cell) -> Expr:
    args, (count, each) = cell.args, cell.along()
    mean = formula(_REDUCTIONS["mean"], count=count, each=each)
    if cell.step.member:  # the second result of var_mean
        cell.scale = formula(_REDUCTIONS["mean"], count=count, each=["abs", each])
        return mean
    unbiased = args["dim"] if isinstance(args["dim"], bool) else args["unbiased"]
    correction = int(unbiased) if args["correction"] is None else args["correction"]
    cell.let("mean", mean)
    text = "fold('+', k, count, (each - mean) ** 2) / (count - correction)"
    variance = formula(text, count=count, each=each, correction=min(correction, count) or None)
    is_root = cell.step.op.startswith("std")
    cell.scale = formula("abs(mean)" if is_root else "abs(mean) * (sqrt(result) + 1e-6 * abs(mean))")
    return ["note", "unbiased" if correction else "biased", ["sqrt", variance] if is_root else variance]


def running(cell: Cell) -> Expr:
    count, each = ["+", position(cell.over[0]), 1] if cell.over else 1, cell.along()[1]
    if cell.step.op == "cumprod":
        return ["fold", "*", "k", count, each]
    cell.scale = ["fold", "+", "k", count, ["abs", each]]
    return ["fold", "+", "k", count, each]


def ranked(step: Step, args: Arguments) -> Wiring:
    """The ranked axis no longer counts what it counted, so it is a new one."""
    rank, over = len(step.shape), dims(args)
    return {"input": Use(args["input"], tuple(rank if axis in over else axis for axis in range(rank)))}


def ranking(cell: Cell) -> Expr:
    count, each = cell.along()
    if not cell.args.get("sorted", True):
        raise Unsupported("form")
    key = each if cell.args.get("largest", cell.args.get("descending")) else ["neg", each]
    place = ["rank", "k", count, key, position(cell.over[0])]
    found = cell.read("input", {len(cell.step.shape): place})
    if not cell.step.member and cell.step.op != "argsort":
        return ["note", "ranked", found]
    # torch may give any of several equal cells, so the recorded position stands if it holds the same number.
    given = cell.read("input", {len(cell.step.shape): cell.recorded})
    return ["note", "ranked-position", ["if", ["==", given, found], cell.recorded, place]]


def classes(args: Arguments) -> tuple[int, ...]:
    return (min(1, len(args["input"].shape) - 1),)


def classified(step: Step, args: Arguments) -> Wiring:
    """A loss that is not reduced has the axes of its targets."""
    source, target, (axis,) = args["input"], args["target"], classes(args)
    rows = tuple(range(len(source.shape) - 1))
    axes = (*rows[:axis], len(rows), *rows[axis:])
    wiring = {"input": Use(source, axes), "target": Use(target, axes if target.shape == source.shape else rows)}
    return wiring if args["weight"] is None else wiring | {"weight": Use(args["weight"], (len(rows),))}


def _reduction(args: Arguments) -> str:
    """Return how a loss is reduced. The older flags `size_average` and `reduce` overrule `reduction`."""
    average, reduce = args["size_average"], args["reduce"]
    if average is not None or reduce is not None:
        return "none" if reduce not in (None, True) else "mean" if average in (None, True) else "sum"
    if args["reduction"] not in ("none", "mean", "sum"):
        raise Unsupported("form")
    return str(args["reduction"])


def cross_entropy(cell: Cell) -> Expr:
    args, shape = cell.args, cell.args["target"].shape
    smoothing, reduction = args.get("label_smoothing"), _reduction(args)
    if shape == args["input"].shape or (smoothing and args["weight"] is not None):
        raise Unsupported("form")
    row = {} if reduction == "none" else dict(enumerate(unravel("m", shape)))
    target = cell.read("target", row)
    bound = {name: cell.read(name, row | {len(shape): target}) for name in ("input", "weight")}
    bound |= {"each": cell.read("input", row | {len(shape): "k"}), "count": args["input"].shape[cell.over[0]]}
    bound |= {"target": target, "ignored": args["ignore_index"], "rows": math.prod(shape), "smoothing": smoothing}
    loss = "-input"
    if cell.step.op == "cross_entropy":
        gap = "fold('max', k, count, each) - input"  # past 700, the probability is too small even for float64
        loss = f"-ln(value(1 / fold('+', k, count, exp(each - input)))) if not {gap} > 700 else value({gap})"
        loss = f"({loss}) + smoothing * value(input - fold('+', k, count, each) / count)" if smoothing else loss
        cell.scale = bound["rows"] if reduction == "sum" else 1
    text = f"note('ignored', 0) if target == ignored else ({loss}) * weight"
    if reduction != "none":
        text = f"fold('+', m, rows, {text})"
    if reduction == "mean":
        text += " / value(fold('+', m, rows, 0 if target == ignored else 1 * weight))"
    return ["note", cell.step.op.replace("_", "-"), formula(text, **bound)]


def compared(step: Step, args: Arguments) -> Wiring:
    rank = max(len(args[name].shape) for name in ("input", "target"))
    return {name: aligned(args[name], rank) for name in ("input", "target", "weight") if args[name] is not None}


def distance(cell: Cell) -> Expr:
    shape, reduction = cell.args["input"].shape, _reduction(cell.args)
    if shape != cell.args["target"].shape:
        raise Unsupported("form")
    places = {} if reduction == "none" else dict(enumerate(unravel("k", shape)))
    term = "(each - target) ** 2" if cell.step.op == "mse_loss" else "abs(each - target)"
    count, weight = math.prod(shape), cell.read("weight", places)
    each = formula(
        f"{term} * weight", each=cell.read("input", places), target=cell.read("target", places), weight=weight
    )
    if reduction == "none":
        return each
    total = ["fold", "+", "k", count, each]
    return total if reduction == "sum" else ["/", total, count if weight is None else ["fold", "+", "k", count, weight]]
