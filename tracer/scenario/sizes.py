"""Refusing inputs and library models that are past the limits, from their description alone."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from .. import limits
from .schema import Scenario


def check_inputs(scenario: Scenario) -> None:
    total = 0
    for name, spec in scenario.inputs.items():
        total += spec.elements
        check_elements(scenario, f"inputs.{name}", total)


def check_elements(scenario: Scenario, key: str, count: int) -> None:
    if count > limits.INPUT_ELEMENTS:
        message = f"the inputs would have {count:,} elements, and the limit is {limits.INPUT_ELEMENTS:,}."
        raise scenario.blame(key, f"{message} Choose smaller sizes.")


def _size(written: Any) -> float:
    """Return a number, or the product of a shape. What is neither is refused later, by the class."""
    if isinstance(written, list):
        return math.prod(map(_size, written))
    try:
        return max(float(written), 0)
    except (TypeError, ValueError):
        return 0


def _parameters(args: Mapping[str, Any]) -> Iterator[tuple[float, list[str]]]:
    """Yield the size of each part of a built-in Transformer with these arguments, and the arguments behind it."""
    size = {name: _size(value) for name, value in args.items()}
    layers = size.get("num_layers", 1)
    for factor, *names in (
        (3, "vocab_size", "num_hiddens"),
        (2, "tgt_vocab_size", "num_hiddens"),
        (size.get("max_len", 5000), "num_hiddens"),
        (12 * layers, "num_hiddens", "num_hiddens"),
        (4 * layers, "num_hiddens", "ffn_num_hiddens"),
        (10 * layers, "norm_shape"),
        (1, "ffn_num_input", "ffn_num_hiddens"),
        (1, "ffn_num_hiddens", "ffn_num_outputs"),
    ):
        if all(size.get(str(name)) for name in names) and factor:
            yield float(factor) * math.prod(size[str(name)] for name in names), list(map(str, names))


def copies(class_name: str, args: Mapping[str, Any]) -> float:
    """Return how often each parameter of a class counts toward the limit: torch's Transformers copy one layer."""
    if not class_name.startswith("torch.nn"):
        return 0
    layers = [_size(value) for name, value in args.items() if name.endswith("layers") and ":Transformer" in class_name]
    return max([1, *layers])


def check_model(scenario: Scenario, key: str, class_name: str, args: Mapping[str, Any]) -> None:
    """Refuse too large a `class` and `args`, which stand under `key`. A user's own class has no limit."""
    built_in = ":" not in class_name
    if not (built_in or class_name.startswith("torch.nn")):
        return
    for name, value in args.items():
        if name.endswith("layers") and _size(value) > limits.MODEL_LAYERS:
            message = f"{_size(value):,.0f} layers are past the limit of {limits.MODEL_LAYERS:,}. Use fewer."
            raise scenario.blame(f"{key}.args.{name}", message)
    parts = list(_parameters(args)) if built_in else []
    if (total := sum(size for size, _ in parts)) > limits.MODEL_PARAMETERS:
        largest = max(max(parts)[1], key=lambda name: _size(args[name]))
        message = f"the model would hold about {total:.2g} numbers, and the limit is {limits.MODEL_PARAMETERS:,}."
        raise scenario.blame(f"{key}.args.{largest}", f"{message} Choose smaller sizes.")
