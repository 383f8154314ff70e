"""Traces an exception in `forward` back to the key of the scenario that caused it, where that is certain."""

from ..core.step import Step, steps_in
from ..core.trace import Failure, Trace, ancestors
from ..errors import BadInput
from ..scenario.schema import Scenario

_SEQUENCES = ("src", "tgt", "X", "enc_outputs", "queries", "keys", "values", "input_ids", "decoder_input_ids")
_ANY_LAYOUT = ("PositionWiseFFN", "AddNorm", "DotProductAttention")


def diagnose(scenario: Scenario, trace: Trace) -> BadInput | None:
    failure = trace.failure
    if failure is None:
        return None
    if fault := _layout(scenario, trace):
        return fault
    operands = [step.origin for step in steps_in((failure.step.args, failure.step.kwargs))]
    if failure.step.op == "embedding" and len(operands) > 1:
        return _embedding(scenario, operands[0], operands[1])
    if failure.step.op in ("linear", "layer_norm", "batch_norm") and operands:
        return _first_layer(scenario, failure, operands) or _norm_shape(scenario, failure, operands[0])
    return _named_by_the_model(scenario, trace, failure)


def _layout(scenario: Scenario, trace: Trace) -> BadInput | None:
    """The built-in blocks and stacks, and pretrained models, take batches of sequences."""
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


def _as_given(scenario: Scenario, step: Step) -> str | None:
    """The input that this value is, but for a new arrangement of its elements."""
    while (
        step.op in ("view", "reshape", "transpose", "t", "T", "contiguous", "to", "long", "getitem")
        and len(step.sources) == 1
    ):
        step = step.sources[0]
    return _input_name(scenario, step)


def _embedding(scenario: Scenario, ids: Step, table: Step) -> BadInput | None:
    name, rows = _as_given(scenario, ids), table.shape[0]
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
    return scenario.blame(
        f"inputs.{name}",
        f"the token id {worst:.0f} is outside the vocabulary of {rows} ({table.module or 'the embedding'}). "
        f"Use ids from 0 to {rows - 1}"
        + (", or a larger vocab_size." if "vocab_size" in scenario.model.args and worst > 0 else "."),
    )


def _first_layer(scenario: Scenario, failure: Failure, operands: list[Step]) -> BadInput | None:
    """An input that goes straight into a layer with weights."""
    given, name = operands[0], _input_name(scenario, operands[0])
    weight = next((step for step in operands if step.role == "parameter"), None)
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
    if failure.step.op == "linear" and given.shape[-1:] != weight.shape[-1:]:
        layer, width = weight.module or "the model", weight.shape[-1]
        message = f"its shape is {given.shape}, but {layer} takes {width} features. Make its last size {width}."
        return scenario.blame(f"inputs.{name}", message)
    return None


def _norm_shape(scenario: Scenario, failure: Failure, given: Step) -> BadInput | None:
    step = failure.step
    key = next((name for name in ("norm_shape", "normalized_shape") if name in scenario.model.args), None)
    if key is None or step.op != "layer_norm" or len(step.args) < 2 or not isinstance(step.args[1], tuple | list):
        return None
    wanted = tuple(step.args[1])
    if given.shape[-len(wanted) :] == wanted or scenario.model.args[key] not in (list(wanted), *wanted[:1]):
        return None
    fed = [name for source in ancestors(given) if (name := _input_name(scenario, source)) and len(source.shape) > 1]
    advice = f"Use {list(given.shape[-1:])}, which suits any length"
    if fed and len(wanted) == 2 and wanted[1:] == given.shape[-1:]:
        advice += f", or give inputs.{fed[-1]} {wanted[0]} positions"
    message = (
        f"{list(wanted)} must be the last sizes of what {step.module or 'the model'} gets, which is {given.shape}."
    )
    return scenario.blame(f"model.args.{key}", f"{message} {advice}.")


def _named_by_the_model(scenario: Scenario, trace: Trace, failure: Failure) -> BadInput | None:
    """The built-in classes start a ValueError with the name of the argument at fault."""
    local, _, message = failure.message.partition(": ")
    call = failure.step.call
    if failure.type != "ValueError" or call is None:
        return None
    if local in call.arguments:
        suspects = [argument.origin for argument in steps_in(call.arguments[local])]
    elif trace.modules[call.module].package == "tracer.models.layers":  # a sequence that is too long
        suspects, message = ancestors(*steps_in(call.arguments)), failure.message
    else:
        return None
    name = next(filter(None, (_input_name(scenario, step) for step in suspects)), None)
    return scenario.blame(f"inputs.{name}", message) if name else None
