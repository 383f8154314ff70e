"""Fitting a scenario's keys to the signature of a constructor or of `forward`."""

import dataclasses
import inspect
import re
from collections.abc import Callable, Collection
from functools import cache
from types import NoneType, UnionType
from typing import Any, TypeGuard, Union, get_args, get_origin

import torch
from pydantic import TypeAdapter, ValidationError
from torch import Tensor, nn

from ..errors import suggest
from ..scenario.messages import reword
from ..scenario.schema import Scenario

_Parameter = inspect.Parameter


class Record(dict[str, Any]):
    """A mapping that also serves where code expects a configuration or state object."""

    __setattr__ = dict.__setitem__

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"the scenario's mapping has no key {name!r}")
        return self[name]


def parameters_of(function: Callable[..., Any]) -> dict[str, _Parameter]:
    try:
        return dict(inspect.signature(function, eval_str=True).parameters)
    except Exception:  # an annotation that only a type checker can evaluate
        return dict(inspect.signature(function).parameters)


def argument_names(module: nn.Module) -> list[str]:
    return list(inspect.signature(module.forward).parameters)


def are_token_ids(value: Any) -> TypeGuard[Tensor]:
    integers = (torch.int64, torch.int32)
    return isinstance(value, Tensor) and value.dim() == 2 and value.numel() > 0 and value.dtype in integers


def check_names(
    scenario: Scenario,
    key: str,
    callee: str,
    parameters: dict[str, _Parameter],
    given: Collection[str],
    whole: bool = True,
) -> None:
    """Refuse a name that `callee` does not take and, if `whole`, the lack of one that it needs."""
    named = {name: p for name, p in parameters.items() if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        for name in given:
            if name not in named:
                hint = suggest(name, named.keys() - given) or suggest(name, named)
                if mark := re.search("[:=]", name):
                    hint = " Put a space after the colon." if mark[0] == ":" else " Write `name: value`, with no `=`."
                takes = f"It takes {', '.join(named) or 'none by name'}."
                raise scenario.blame(f"{key}.{name}", f"{callee} has no such argument.{hint} {takes}")
    missing = [name for name, parameter in named.items() if parameter.default is parameter.empty and name not in given]
    if missing and whole:
        it = "it" if len(missing) == 1 else "them"
        raise scenario.blame(key, f"{callee} needs {', '.join(missing)}. Add {it} under `{key.rpartition('.')[2]}`.")


def _choices(parameter: _Parameter) -> set[Any]:
    """Return the types that a parameter takes, by its annotation or else its default."""
    if parameter.annotation is parameter.empty:
        return {float if type(parameter.default) is int else type(parameter.default)}
    is_union = get_origin(parameter.annotation) in (Union, UnionType)
    return set(get_args(parameter.annotation)) if is_union else {parameter.annotation}


def check_tensors(scenario: Scenario, parameters: dict[str, _Parameter], inputs: dict[str, Any]) -> None:
    """Refuse what is no tensor where a library's model, whose annotations can be trusted, wants one."""
    for name, value in inputs.items():
        choices = _choices(parameters[name]) if name in parameters else set()
        if (
            choices - {NoneType} == {Tensor}
            and not isinstance(value, Tensor)
            and not (value is None and NoneType in choices)
        ):
            message = f"it must be a tensor, and it is {value!r:.40}. Write a list like [3, 2], or {{ones: [2, 3]}}."
            raise scenario.blame(f"inputs.{name}", message)
        if name.endswith("valid_lens") and isinstance(value, Tensor) and value.lt(0).any():
            raise scenario.blame(f"inputs.{name}", f"it holds {value.min().item()}. Give lengths of 0 or more.")


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def convert(scenario: Scenario, key: str, parameter: _Parameter | None, value: Any, strict: bool) -> Any:
    """Give a value its parameter's type, so that `bias: no` is false. If `strict`, refuse one that has another."""
    choices = _choices(parameter) if parameter else set()
    if isinstance(value, dict):
        config = next((kind for kind in choices if dataclasses.is_dataclass(kind)), None)
        if not isinstance(config, type):
            return Record(value)
        fields = parameters_of(config)
        check_names(scenario, key, config.__name__, fields, value)
        return config(
            **{name: convert(scenario, f"{key}.{name}", fields[name], item, strict) for name, item in value.items()}
        )
    kinds = choices - {NoneType}
    if kinds not in ({bool}, {int}, {float}) or (value is None and NoneType in choices) or type(value) in kinds:
        return value
    if not (strict or isinstance(value, str)) or (type(value) is int and kinds == {float}):
        return value
    try:
        return _adapter(*kinds).validate_python(value, strict=isinstance(value, bool))
    except ValidationError as failure:
        if strict:
            raise scenario.blame(key, reword(failure.errors()[0])) from None
        return value
