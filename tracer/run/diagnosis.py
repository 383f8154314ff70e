"""Tracing an exception in `forward` back to the key of the scenario that caused it, where that is certain."""

from .. import ops
from ..core.contents import Failure
from ..core.step import STATE_ROLES, Step, steps_in
from ..core.trace import Trace
from ..errors import BadInput
from ..graph import ancestors, operands
from ..ops import Trait
from ..read.mismatch import find_mismatch
from ..scenario.schema import Scenario

_SEQUENCES = ("src", "tgt", "X", "enc_outputs", "queries", "keys", "values", "input_ids", "decoder_input_ids")
_ANY_LAYOUT = ("PositionWiseFFN", "AddNorm", "DotProductAttention")


def diagnose(scenario: Scenario, trace: Trace) -> BadInput | None:
    failure = trace.failure
    if failure is None:
        return None
    if fault := _layout(scenario, trace) or _outgrown(scenario, trace, failure):
        return fault
    given = [step.origin for step in steps_in((failure.step.args, failure.step.kwargs))]
    if ops.kind(failure.step) == "embedding" and len(given) > 1:
        return _embedding(scenario, trace, given[0], given[1])
    if ops.kind(failure.step) in ("linear", "norm") and given:
        return _first_layer(scenario, failure, given) or _norm_shape(scenario, failure.step, given[0])
    return _named_by_the_model(scenario, trace, failure)


def out_of_positions(scenario: Scenario, done: int, positions: int | None = None) -> BadInput:
    """Return the fault of a generation that ran past the model's positions after `done` tokens."""
    limit = f"the model's {positions} positions" if positions else "the model's positions"
    if scenario.generate and scenario.generate.forced:
        return scenario.blame("generate.forced", f"the target is longer than {limit}. Cut it to {done} tokens.")
    message = f"the sequence outgrows {limit} after {done} new token{'s' * (done > 1)}."
    return scenario.blame("generate.max_tokens", f"{message} Set it to {done} or less, or start from fewer tokens.")


def _outgrown(scenario: Scenario, trace: Trace, failure: Failure) -> BadInput | None:
    """Blame the length where a model has decoded some tokens and then reads past the end of a table of positions."""
    called = [call.module for call in trace.calls if call.parent is None]
    done = sum(module == called[-1] for module in called[:-1])
    if not (scenario.generate and done):
        return None
    failed, mismatch = failure.step, find_mismatch(failure.step, failure.message)
    if mismatch and mismatch.rule == "broadcast":
        outgrown = any(map(_slices_past_the_end, ancestors(size.operand.origin for size in mismatch.sizes)))
    else:
        built_in = failure.type == "ValueError" and trace.modules[failed.module].package == "tracer.models.layers"
        outgrown = (
            mismatch.rule == "position" if mismatch else built_in and "max_len" in trace.modules[failed.module].settings
        )
    return out_of_positions(scenario, done) if outgrown else None


def _slices_past_the_end(step: Step) -> bool:
    """Return whether the step is like `self.table[:, :n]` with too large an n, which quietly gives fewer rows."""
    match step.args:
        case [Step() as table, slice() | tuple() as index] if table.origin.role in STATE_ROLES:
            parts = index if isinstance(index, tuple) else (index,)
            stops = [part.stop for part in parts if isinstance(part, slice) and isinstance(part.stop, int)]
            return any(stop - 1 in table.shape and stop not in step.shape for stop in stops)
    return False


def _layout(scenario: Scenario, trace: Trace) -> BadInput | None:
    """Blame an input that is no batch of sequences, which the built-in blocks and pretrained models need."""
    root = trace.modules[""]
    if not (scenario.model.pretrained or (root.package.startswith("tracer.models") and root.type not in _ANY_LAYOUT)):
        return None
    takes_ids = any(module.type == "Embedding" for module in trace.modules.values())
    axes = ("batch", "position") if takes_ids else ("batch", "position", "feature")
    given = {name: step.shape for name in _SEQUENCES if name in scenario.inputs and (step := trace.get(f":{name}"))}
    for name, shape in given.items():
        first = next(iter(given))
        if len(shape) != len(axes):
            way_out = (
                "Put even one sample in a list of its own, as in [[4, 9, 7]]"
                if len(shape) < len(axes)
                else "Remove an axis"
            )
            return scenario.blame(f"inputs.{name}", f"its shape is {shape}, not ({', '.join(axes)}). {way_out}.")
        if shape[0] != given[first][0]:
            message = f"it has {shape[0]} samples, but {first} has {given[first][0]}. Give both the same first size."
            return scenario.blame(f"inputs.{name}", message)
    return None


def _input_name(scenario: Scenario, step: Step) -> str | None:
    name = step.name.removeprefix(":")
    return name if step.role == "input" and name in scenario.inputs else None


def _keeps_values(step: Step) -> bool:
    moves = ops.kind(step) == "movement" and not ops.has(step, Trait.PADS | Trait.ASSIGNS)
    return (moves or (ops.has(step, Trait.CASTS) and step.dtype == "int64")) and len(operands(step)) == 1


def _as_given(scenario: Scenario, trace: Trace, value: Step) -> str | None:
    """Return the input that this value is, but for a new arrangement of its elements."""
    step = ancestors([value], _keeps_values)[0]
    first = trace.calls[0].arguments  # a generation's first call may be the encoder's
    named = (name for name in scenario.inputs if isinstance(given := first.get(name), Step) and given.origin is step)
    return next(named, None) or _input_name(scenario, step)


def _embedding(scenario: Scenario, trace: Trace, ids: Step, table: Step) -> BadInput | None:
    name, rows = _as_given(scenario, trace, ids), table.shape[0]
    if name is None:
        return None
    if ids.dtype not in ("int64", "int32"):
        return scenario.blame(
            f"inputs.{name}", f"token ids must be integers, and these are {ids.dtype}. Add `dtype: int64`."
        )
    summary = ids.summary
    if summary is None or summary.min is None or summary.max is None or (summary.min >= 0 and summary.max < rows):
        return None
    worst = summary.min if summary.min < 0 else summary.max
    if scenario.model.pretrained and name.endswith("position_ids"):
        return scenario.blame(f"inputs.{name}", f"it holds {worst:.0f}. Use positions from 0 to {rows - 1}.")
    return scenario.blame(
        f"inputs.{name}",
        f"the token id {worst:.0f} is outside the vocabulary of {rows} ({table.module or 'the embedding'}). "
        f"Use ids from 0 to {rows - 1}"
        + (", or a larger vocab_size." if "vocab_size" in scenario.model.args and worst > 0 else "."),
    )


def _first_layer(scenario: Scenario, failure: Failure, sources: list[Step]) -> BadInput | None:
    """Blame an input that goes straight into a layer whose weights have another type or width."""
    given, name = sources[0], _input_name(scenario, sources[0])
    weight = next((step for step in sources if step.role == "parameter"), None)
    if name is None or weight is None:
        return None
    if given.dtype != weight.dtype:
        way_out = (
            "Remove its `dtype`"
            if given.dtype != "int64" and scenario.inputs[name].dtype
            else f"Add `dtype: {weight.dtype}`, or write 1.0 for 1"
        )
        return scenario.blame(
            f"inputs.{name}", f"it holds {given.dtype}, and the model computes in {weight.dtype}. {way_out}."
        )
    if ops.kind(failure.step) == "linear" and given.shape[-1:] != weight.shape[-1:]:
        layer, width = weight.module or "the model", weight.shape[-1]
        message = f"its shape is {given.shape}, but {layer} takes {width} features. Make its last size {width}."
        return scenario.blame(f"inputs.{name}", message)
    return None


def _norm_shape(scenario: Scenario, step: Step, given: Step) -> BadInput | None:
    key = next((name for name in ("norm_shape", "normalized_shape") if name in scenario.model.args), None)
    if key is None or not isinstance(shape := ops.arguments(step).get("normalized_shape"), tuple | list):
        return None
    wanted = tuple(shape)
    if given.shape[-len(wanted) :] == wanted or scenario.model.args[key] not in (list(wanted), *wanted[:1]):
        return None
    fed = [name for source in ancestors([given]) if (name := _input_name(scenario, source)) and len(source.shape) > 1]
    advice = f"Use {list(given.shape[-1:])}, which suits any length"
    if fed and len(wanted) == 2 and wanted[1:] == given.shape[-1:]:
        advice += f", or give inputs.{fed[-1]} {wanted[0]} positions"
    message = (
        f"{list(wanted)} must be the last sizes of what {step.module or 'the model'} gets, which is {given.shape}."
    )
    return scenario.blame(f"model.args.{key}", f"{message} {advice}.")


def _named_by_the_model(scenario: Scenario, trace: Trace, failure: Failure) -> BadInput | None:
    """Blame the input behind the argument that a built-in class names at the start of its ValueError."""
    local, _, message = failure.message.partition(": ")
    call = failure.step.call
    if failure.type != "ValueError" or call is None:
        return None
    if local in call.arguments:
        candidates = [argument.origin for argument in steps_in(call.arguments[local])]
    elif trace.modules[call.module].package == "tracer.models.layers":  # a sequence that is too long
        candidates, message = ancestors(steps_in(call.arguments)), failure.message
    else:
        return None
    name = next(filter(None, (_input_name(scenario, step) for step in candidates)), None)
    return scenario.blame(f"inputs.{name}", message) if name else None
