"""Operations that work cell by cell: arithmetic, activations, masks, dropout, casts, and new tensors."""

import numpy as np

from ..core.step import Step
from ..core.values import is_float, limits_of, numpy_dtype
from .formula import Expr, formula, number, position
from .kinds import Arguments, Cell, Moved, Unsupported, Use, Wiring, aligned

_ONE, _TWO = "input", "input, other"
_SOFTPLUS = "(input if input > 30 else ln(1 + exp(input)))"
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}

# Operations that are spelt alike share a line: the parameters, then the formula.
_FORMULAS = {
    "add": ("input, other, *, alpha=1", "input + alpha * other"),
    "sub subtract": ("input, other, *, alpha=1", "input - alpha * other"),
    "rsub": ("input, other, *, alpha=1", "other - alpha * input"),
    "mul multiply": (_TWO, "input * other"),
    "div divide true_divide": ("input, other, *, rounding_mode=None", "input / other"),
    "floor_divide": (_TWO, "input // other"),
    "remainder": (_TWO, "input % other"),
    "fmod": (_TWO, "-(-input % abs(other)) if input < 0 else input % abs(other)"),
    "pow": ("input, exponent", "input ** exponent"),
    "square": (_ONE, "input ** 2"),
    "neg negative": (_ONE, "-input"),
    "reciprocal": (_ONE, "1 / input"),
    "rsqrt": (_ONE, "1 / sqrt(input)"),
    "log": (_ONE, "ln(input)"),
    "log2": (_ONE, "ln(input) / ln(2)"),
    "log10": (_ONE, "ln(input) / ln(10)"),
    "log1p": (_ONE, "ln(1 + input)"),
    "expm1": (_ONE, "exp(input) - 1"),
    "tan": (_ONE, "sin(input) / cos(input)"),
    "round": (_ONE, "2 * floor(input / 2 + 0.5) if input % 1 == 0.5 else floor(input + 0.5)"),  # halves go to even
    "ceil": (_ONE, "-floor(-input)"),
    "sign": (_ONE, "(input > 0) - (input < 0)"),
    **{
        name: (_ONE, f"{name}(input)") for name in ("abs", "exp", "sqrt", "erf", "tanh", "sin", "cos", "floor", "trunc")
    },
    "maximum": (_TWO, "max(input, other)"),
    "minimum": (_TWO, "min(input, other)"),
    "clamp clip": ("input, min=None, max=None", ""),
    "clamp_min": ("input, min", "max(input, min)"),
    "clamp_max": ("input, max", "min(input, max)"),
    "hardtanh": ("input, min_val=-1.0, max_val=1.0", "min(max(input, min_val), max_val)"),
    "lerp": ("input, end, weight", "input + weight * (end - input)"),
    "addcmul": ("input, tensor1, tensor2, *, value=1", "input + value * tensor1 * tensor2"),
    "addcdiv": ("input, tensor1, tensor2, *, value=1", "input + value * tensor1 / tensor2"),
    "relu": (_ONE, "note('relu-off', max(0, input)) if input < 0 else note('relu-on', max(0, input))"),
    "relu6": (_ONE, "min(max(0, input), 6)"),
    "leaky_relu": ("input, negative_slope=0.01", "negative_slope * input if input < 0 else input"),
    "elu": ("input, alpha=1.0", "alpha * (exp(input) - 1) if input < 0 else input"),
    "gelu": ("input, approximate='none'", "note('gelu', 0.5 * input * (1 + erf(input / sqrt(2))))"),
    "sigmoid": (_ONE, "1 / (1 + exp(-input))"),
    "log_sigmoid": (_ONE, "min(input, 0) - ln(1 + exp(-abs(input)))"),
    "hardsigmoid": (_ONE, "min(max(0, input + 3), 6) / 6"),
    "hardswish": (_ONE, "input * min(max(0, input + 3), 6) / 6"),
    "selu": (_ONE, "1.0507009873554805 * (1.6732632423543772 * (exp(input) - 1) if input < 0 else input)"),
    "silu": (_ONE, "input / (1 + exp(-input))"),
    "mish": (_ONE, f"input * tanh({_SOFTPLUS})"),
    "softplus": (
        "input, beta=1, threshold=20",
        "input if beta * input > threshold else ln(1 + exp(beta * input)) / beta",
    ),
    **{name: (_TWO, f"input {sign} other") for name, sign in _COMPARISONS.items()},
    "logical_and bitwise_and": (_TWO, "input and other"),
    "logical_or bitwise_or": (_TWO, "input or other"),
    "logical_xor bitwise_xor": (_TWO, "(input != 0) != (other != 0)"),
    "logical_not bitwise_not": (_ONE, "not input"),
    "isnan": (_ONE, "input != input"),
    "isinf": (_ONE, "abs(input) == inf"),
    "isneginf": (_ONE, "input == -inf"),
    "isposinf": (_ONE, "input == inf"),
    "isfinite": (_ONE, "abs(input) < inf"),
    "nan_to_num": ("input, nan=0.0, posinf=None, neginf=None", ""),
}
FORMULAS = {op: entry for ops, entry in _FORMULAS.items() for op in ops.split()}
_TANH_GELU = "note('gelu', 0.5 * input * (1 + tanh(0.7978845608028654 * (input + 0.044715 * input ** 3))))"
# These subtract nearly equal numbers on the way, so their rounding goes by the operands and not by the result.
_CANCELLING = {"add", "sub", "subtract", "rsub", "lerp", "addcmul", "addcdiv", "gelu", "remainder", "fmod", "mish"}
_JUMPING = {*_COMPARISONS, "floor_divide", "remainder", "fmod"}
_NEAR_ONE = {"log1p", "expm1", "elu", "selu", "softplus", "log_sigmoid", "hardsigmoid", "hardswish"}


def broadcast(step: Step, args: Arguments) -> Wiring:
    rank = len(step.shape)
    return {name: aligned(item, rank) for name, item in args.items() if isinstance(item, Step)}


def same(step: Step, args: Arguments) -> Wiring:
    """Only the first operand counts; any other lends its type or its shape."""
    return {"input": aligned(args["input"], len(step.shape))}


def _text(cell: Cell) -> str:
    op, args = cell.step.op, cell.args
    if op.startswith("bitwise") and cell.step.dtype != "bool":
        raise Unsupported("form")
    if args.get("approximate") == "tanh":
        return _TANH_GELU
    if op in ("clamp", "clip"):
        raised = "input" if args["min"] is None else "max(input, min)"
        return raised if args["max"] is None else f"min({raised}, max)"
    if op == "nan_to_num":
        largest = limits_of(cell.step.dtype)[2]
        high = largest if args["posinf"] is None else "posinf"
        low = f"-{largest}" if args["neginf"] is None else "neginf"
        return f"nan if input != input else {high} if input == inf else {low} if input == -inf else input"
    if args.get("rounding_mode") == "floor":
        return FORMULAS["floor_divide"][1]
    if args.get("rounding_mode") == "trunc":  # torch rounds the quotient to its type first
        spacing = limits_of(cell.step.dtype)[0] if is_float(cell.step.dtype) else 0
        lifted = f"recorded != trunc(input / other) and abs(recorded - input / other) <= {spacing} * abs(recorded)"
        return f"note('whole-quotient', recorded) if {lifted} else trunc(input / other)"
    return FORMULAS[{"max": "maximum", "min": "minimum"}.get(op, op)][1]


def _rounded(cell: Cell, name: str, dtype: str) -> Expr:
    """Return an operand as torch rounds it to `dtype`. That matters where the result jumps, as in `>` and `//`."""
    given = cell.args[name]
    if not isinstance(given, Step):
        return number(float(numpy_dtype(dtype).type(given)))
    if is_float(given.dtype) and limits_of(given.dtype)[0] < limits_of(dtype)[0] and not given.shape:
        raise Unsupported("form")
    return cell.read(name)


def arithmetic(cell: Cell) -> Expr:
    op, args = cell.step.op, cell.args
    bound = {name: cell.read(name) for name, item in args.items() if not isinstance(item, str)}
    if args.get("alpha") == 1:
        bound["alpha"] = None
    dtype = args["input"].dtype if op in _COMPARISONS else cell.step.dtype
    if (op in _JUMPING or args.get("rounding_mode")) and is_float(dtype):
        # A quotient in half precision keeps a divisor that is a plain number in float32.
        divisor = "float32" if dtype != "float64" and op not in (*_COMPARISONS, "remainder", "fmod") else dtype
        bound |= {"input": _rounded(cell, "input", dtype), "other": _rounded(cell, "other", divisor)}
    if op in _CANCELLING:
        for name in cell.wiring:
            cell.scale = formula("scale + abs(x)", scale=cell.scale, x=bound[name])
    elif op in _NEAR_ONE:
        cell.scale = 1
    result = formula(_text(cell), recorded=cell.recorded, **bound)
    return ["!=", result, 0] if cell.step.dtype == "bool" and op == "add" else result


def cast(cell: Cell) -> Expr:
    source, dtype = cell.read("input"), cell.step.dtype
    if dtype == "bool":
        return ["note", "cast", ["!=", source, 0]]
    if is_float(dtype):
        return ["note", "cast", source]
    limits = np.iinfo(dtype)
    bound = {"x": source, "low": float(limits.min), "high": float(limits.max), "recorded": cell.recorded}
    whole = "trunc(x)" if is_float(cell.args["input"].dtype) else "x"
    return formula(f"note('cast', {whole}) if x >= low and x <= high else note('out-of-range', recorded)", **bound)


def one_hot(step: Step, args: Arguments) -> Wiring:
    return {"tensor": aligned(args["tensor"], len(step.shape) - 1)}


def one_hot_cell(cell: Cell) -> Expr:
    return ["==", cell.read("tensor"), position(len(cell.step.shape) - 1)]


def channels(step: Step, args: Arguments) -> Wiring:
    """Pooling and resizing keep the samples and the channels."""
    source = args["input"]
    inner = int(step.op[-2]) if step.op.endswith("d") else len(source.shape) - 2
    outer = len(source.shape) - inner
    return {"input": Use(source, tuple(axis if axis < outer else Moved(axis, 0) for axis in range(len(source.shape))))}


def converted(cell: Cell) -> Expr:
    return ["note", "moved" if cell.args["input"].dtype == cell.step.dtype else "cast", cell.read("input")]


def masked_fill(cell: Cell) -> Expr:
    bound = {name: cell.read(name) for name in ("input", "mask", "value")}
    return formula("note('masked', value) if mask else note('unmasked', input)", **bound)


def where(cell: Cell) -> Expr:
    if [getattr(item, "dtype", None) for item in cell.step.args[:2]] == ["bool", "bool"]:
        raise Unsupported("form")  # the trace does not say whether it was torch.where(a, b, c) or a.where(b, c)
    bound = {name: cell.read(name) for name in ("condition", "input", "other")}
    return formula("note('where-true', input) if condition else note('where-false', other)", **bound)


def triangle(cell: Cell) -> Expr:
    rank = len(cell.step.shape)
    above = ["-", position(rank - 1), position(rank - 2)]
    inside = ["<=" if cell.step.op == "tril" else ">=", above, cell.args["diagonal"]]
    return formula("note('triangle-in', x) if inside else note('triangle-out', 0)", x=cell.read("input"), inside=inside)


def dropout(cell: Cell) -> Expr:
    """The draw was not recorded, so it is read off the result: what is checked is the rescaling."""
    source, p = cell.read("input"), cell.args["p"]
    if not cell.args["training"] or p == 0:
        return ["note", "dropout-zero" if cell.args["training"] else "dropout-off", source]
    kept = "note('kept', x / (1 - p))" if p < 1 else "note('dropped', x * 0)"
    text = f"note('dropout-unseen', x) if x == 0 else note('dropped', x * 0) if result == 0 else {kept}"
    return formula(text, x=source, p=p, result=cell.recorded)


def like(step: Step, args: Arguments) -> Wiring:
    return same(step, args) if step.op.endswith("_like") or step.op in ("fill", "zero") else {}


def filled(cell: Cell) -> Expr:
    op = cell.step.op
    if op == "eye":
        return formula("note('filled', value(i0 == i1))")
    given = cell.args.get("value" if op == "fill" else "fill_value", int("ones" in op))
    if isinstance(given, Step):
        if given.dtype != cell.step.dtype and not is_float(cell.step.dtype):
            raise Unsupported("form")
        return ["note", "filled", ["at", given.index]]
    fill = given if is_float(cell.step.dtype) else bool(given) if cell.step.dtype == "bool" else int(given)
    return ["note", "filled", number(fill)]


def counted(cell: Cell) -> Expr:
    bound = {
        name: ["at", item.index, *[0] * len(item.shape)] if isinstance(item, Step) else item
        for name, item in cell.args.items()
        if name in ("start", "end", "step", "steps")
    }
    given = [cell.args[name] for name in bound]
    fractions = any(is_float(item.dtype) if isinstance(item, Step) else (item or 0) % 1 for item in given)
    if not is_float(cell.step.dtype) and (fractions or cell.step.op == "linspace"):
        raise Unsupported("form")  # fractions are cut off on the way
    if cell.step.op == "linspace":
        cell.scale = formula("abs(start) + abs(end)", **bound)
        return formula("note('counted', start + i0 * (end - start) / max(steps - 1, 1))", **bound)
    if bound["end"] is None or bound["start"] is None:
        bound["start"] = 0
    cell.scale = formula("abs(start)", **bound)
    return formula("note('counted', start + i0 * step)", **bound)
