"""A first scenario for a user's class: sizes are guessed from its signature, and inputs are tried until it runs."""

import ast
import dataclasses
import inspect
import io
import json
import re
import tempfile
import textwrap
from collections.abc import Callable, Iterator
from contextlib import redirect_stderr, suppress
from itertools import islice, product
from pathlib import Path
from typing import Any

from torch import nn

from ..errors import BadInput
from ..scenario.loader import load_scenario
from ..text import say
from .arguments import parameters_of
from .code import find_class
from .execute import execute
from .model import build_model

_WIDTH, _TRIES = 12, 32
# The first pattern that a parameter's name fits gives its value. Any other size is the model's width.
_VALUES = {
    r"drop|^p$": 0.0,
    r"eps": 1e-5,
    r"device": "cpu",
    r"bias|^(is|use)_|causal": True,
    r"pad": 0,
    r"vocab|token|word|class": 20,
    r"head_?(dim|size)|dim_head|^d_?[kvq]$": 4,
    r"head|^h$": 3,
    r"layers?$|blocks$|blks|depth|^n$|experts": 2,
    r"len|block_size|context|ctx|seq|position": 16,
    r"ff|inner|intermediate|mlp_dim": 24,
    r"expansion|ratio|top_?k": 2,
}
_IDS, _VECTORS = {"randint": [2, 5], "high": 20}, {"randn": [2, 5, _WIDTH]}
_MASK = {"tril": [5, 5]}


def _required(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    named = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
    return {
        name: each
        for name, each in parameters_of(function).items()
        if each.kind in named and each.default is each.empty
    }


def _members_read(maker: Callable[..., Any], name: str) -> list[str]:
    """Return the attributes and keys that the code beside a class reads from a variable, as in `config.n_head`."""
    with suppress(OSError, TypeError, SyntaxError):
        found = []
        for node in ast.walk(ast.parse(Path(inspect.getfile(maker)).read_bytes())):
            match node:
                case ast.Attribute(ast.Name(held), member) | ast.Subscript(ast.Name(held), ast.Constant(str(member))):
                    found += [member] * (held == name)
        return [*dict.fromkeys(found)]
    return []


def _guess(name: str) -> Any:
    return next((value for pattern, value in _VALUES.items() if re.search(pattern, name.lower())), _WIDTH)


def _arguments(maker: Callable[..., Any]) -> dict[str, Any]:
    args = {}
    for name, parameter in _required(maker).items():
        if dataclasses.is_dataclass(parameter.annotation):  # its default sizes may be those of a large model
            fields = dataclasses.fields(parameter.annotation)
            members = [each.name for each in fields if each.type in (int, "int") or each.default is dataclasses.MISSING]
        else:
            members = _members_read(maker, name) if re.search(r"con?fi?g|cfg|args|params|^opt", name.lower()) else []
        args[name] = {member: _guess(member) for member in members} or _guess(name)
    return args


def _inputs(model: nn.Module) -> Iterator[dict[str, Any]]:
    """Yield guesses at the inputs of `forward`, the likeliest first."""
    tables = [each.num_embeddings for each in model.modules() if isinstance(each, nn.Embedding)]
    width = next((each.in_features for each in model.modules() if isinstance(each, nn.Linear)), _WIDTH)
    ids, vectors = _IDS | {"high": min([20, *tables])}, {"randn": [2, 5, width]}
    data = [ids, vectors] if tables else [vectors, _VECTORS, ids]
    choices = {
        name: [_MASK, None] if "mask" in name else [[5, 3], None] if "len" in name else data
        for name in _required(model.forward)
    }
    return (dict(zip(choices, each, strict=True)) for each in product(*choices.values()))


def _text(name: str, args: dict[str, Any], inputs: dict[str, Any], lang: str) -> str:
    def block(entries: dict[str, Any], indent: str) -> str:
        lines = "".join(f"\n{key}: {json.dumps(item)}" for key, item in entries.items())
        lines = re.sub(r'"(\w+)":', r"\1:", lines)
        return textwrap.indent(lines, indent) or " {}"

    quoted = name if re.fullmatch(r"[\w./]+:\w+", name) else json.dumps(name, ensure_ascii=False)
    return say(lang, "scenario.from-class", name=quoted, args=block(args, "    "), inputs=block(inputs, "  "))


def starter(file: Path, local: str, shown: str, lang: str) -> tuple[str, str | None]:
    """Return a scenario for `file:local`, which it calls `shown`, and why it does not run yet if it does not."""
    with tempfile.TemporaryDirectory() as folder, redirect_stderr(io.StringIO()):

        def scenario(args: dict[str, Any], inputs: dict[str, Any]) -> Any:
            (path := Path(folder, "trial.yaml")).write_text(
                _text(f"{file.absolute()}:{local}", args, inputs, "en"), "utf-8"
            )
            return load_scenario(path)[0]

        def reason(error: BadInput) -> str:
            return str(error).removeprefix(str(Path(folder, "trial.yaml"))).lstrip(":0123456789 ")

        try:
            args = _arguments(find_class(scenario({}, {"x": _VECTORS}), "model.class", f"{file.absolute()}:{local}"))
        except BadInput as error:
            raise BadInput(f"--from: {reason(error).removeprefix('model.class: ')}") from None
        tried, faults = [{"x": _VECTORS}], []
        try:
            tried = [*islice(_inputs(build_model(scenario(args, tried[0]))), _TRIES)]
        except BadInput as error:
            return _text(shown, args, tried[0], lang), reason(error)
        for inputs in tried:
            try:
                if (failure := execute(scenario(args, inputs)).failure) is None:
                    return _text(shown, args, inputs, lang), None
                faults.append(f"{failure.type}: {failure.message}")
            except BadInput as error:
                faults.append(reason(error))
    return _text(shown, args, tried[0], lang), faults[0]
