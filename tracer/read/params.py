"""Parameter counts, with the arithmetic that gives them."""

import math
from dataclasses import dataclass, field
from itertools import groupby

from ..core.step import Module, ParameterInfo


@dataclass
class Part:
    """A module and everything inside it."""

    path: str
    type: str
    total: int = 0  # a shared parameter counts where it is first found
    trainable: int = 0
    arithmetic: str = ""  # `24×48 + 48`; empty if there is nothing to add up
    shared: list[str] = field(default_factory=list)  # its parameters that are counted elsewhere, by their names there
    unshaped: bool = False  # it has lazy parameters, which cannot be counted yet
    children: list["Part"] = field(default_factory=list)


def _product(module: Module, parameter: ParameterInfo) -> str:
    shape = parameter.shape or (1,)
    if shape == (module.settings.get("out_features"), module.settings.get("in_features")):
        shape = shape[::-1]  # a linear layer is read as inputs × outputs
    return "×".join(map(str, shape))


def count_parameters(modules: dict[str, Module]) -> Part:
    parts = {path: Part(path, module.type) for path, module in modules.items()}
    for path, part in parts.items():
        if path:
            parts.get(path.rpartition(".")[0], parts[""]).children.append(part)
    for path, part in reversed(parts.items()):
        terms = []
        for name, parameter in modules[path].parameters.items():
            if parameter.owner != f"{path}:{name}":
                part.shared.append(parameter.owner)
            elif parameter.shape is None:
                part.unshaped = True
            else:
                terms.append(_product(modules[path], parameter))
                part.total += math.prod(parameter.shape)
                part.trainable += math.prod(parameter.shape) * parameter.trainable
        for child in part.children:
            terms += [f"{child.total:,}"] * bool(child.total)
            part.total += child.total
            part.trainable += child.trainable
        runs = [(term, len(list(repeats))) for term, repeats in groupby(terms)]
        part.arithmetic = " + ".join(term if count == 1 else f"{count}×{term}" for term, count in runs)
    return parts[""]
