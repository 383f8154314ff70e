"""The cheat sheet, as Markdown. Its code, shapes and counts are read from traces."""

import math
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor, nn

from ..core.step import Step, steps_in
from ..core.trace import Trace
from ..experiment.recording import record, trace
from ..read.params import count_parameters
from ..text import catalogue, say
from .reference import models

_SIZES = {"batch": 2, "source": 7, "target": 5, "width": 12, "heads": 3, "head_dim": 4, "hidden": 48, "vocab": 20}


class _Operations(nn.Module):
    """A line is a row of the sheet if the `shapes` catalogue describes its variable."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(_SIZES["vocab"], _SIZES["width"])
        self.linear = nn.Linear(_SIZES["width"], _SIZES["hidden"])
        self.norm = nn.LayerNorm(_SIZES["width"])
        self.dropout = nn.Dropout()
        self.dense = nn.Linear(_SIZES["width"], _SIZES["vocab"])

    def forward(self, tokens: Tensor, K: Tensor, V: Tensor, mask: Tensor) -> tuple[Tensor, ...]:
        (B, L), h, d = tokens.shape, _SIZES["heads"], _SIZES["head_dim"]
        X = self.embedding(tokens)
        cut = X.view(B, L, h, d)
        Q = cut.transpose(1, 2)
        K_T = K.transpose(-2, -1)
        scores = Q @ K_T
        scaled = scores / math.sqrt(d)
        masked = scaled.masked_fill(mask == 0, -math.inf)
        weights = masked.softmax(dim=-1)
        context = weights @ V
        back = context.transpose(1, 2).contiguous()
        merged = back.view(B, L, h * d)
        dropped = self.dropout(merged)
        total = X + dropped
        Y = self.norm(total)
        wide = self.linear(Y)
        hidden = wide.relu()
        logits = self.dense(Y)
        probabilities = logits.softmax(dim=-1)
        return hidden, probabilities


def _shape(step: Step) -> str:
    sizes = (f"{name} {size}" if name else str(size) for name, size in zip(step.axes, step.shape, strict=True))
    return f"({', '.join(sizes)})"


def _table(headings: list[str], rows: Iterable[Iterable[object]]) -> str:
    first, *others = ("| " + " | ".join(map(str, row)) + " |" for row in (headings, *rows))
    return "\n".join([first, "|" + "---|" * len(headings), *others])


def _operations(lang: str) -> Iterator[list[str]]:
    batch, keys = _SIZES["batch"], _SIZES["source"]
    K, V = torch.randn(2, batch, _SIZES["heads"], keys, _SIZES["head_dim"]).unbind()
    tokens, mask = torch.zeros(batch, _SIZES["target"], dtype=torch.int64), torch.ones(batch, 1, 1, keys)
    model, key_axes = _Operations(), ("batch", "head", "key", "head_dim")
    with record(model, axes={"K": key_axes, "V": key_axes, "mask": ("batch", None, None, "key")}) as run:
        model(tokens, K.clone(), V.clone(), mask)
    for variable, words in catalogue(lang, "shapes")["operation"].items():
        step = run[f":{variable}"]
        source = step.call.source if step.is_alias and step.call else step.source
        assert source is not None
        yield [words, f"`{source.text.replace('self.', '')}`", "<br>".join(map(_shape, _operands(step))), _shape(step)]


def _operands(step: Step) -> list[Step]:
    """Return what a step's line reads, without weights and without what it works out on the way."""
    if step.is_alias and step.call:
        return list(steps_in(step.call.arguments))
    found = ([each] if each.source != step.source else _operands(each) for each in step.sources)
    return [operand for operands in found for operand in operands]


def _modules(run: Trace, lang: str) -> Iterator[list[str]]:
    """Yield a row for the last call of each class. For attention that is cross-attention, whose lengths differ."""
    calls = {run.modules[call.module].type: call for call in run.calls}
    parts = [count_parameters(run.modules)]
    for part in parts:
        parts += part.children
    counts = {part.path: part.total for part in parts}
    for name, words in catalogue(lang, "shapes")["module"].items():
        call = calls[name]
        given = [f"`{key}` {_shape(each)}" for key, each in call.arguments.items() if isinstance(each, Step)]
        yield [f"`{name}`", words, "<br>".join(given), _shape(call.output), f"{counts[call.module]:,}"]


@torch.no_grad()
def cheat_sheet(lang: str) -> str:
    model = models.Transformer(*(_SIZES[name] for name in ("vocab", "width", "heads", "hidden")), num_layers=1)
    src, tgt = (torch.zeros(_SIZES["batch"], _SIZES[name], dtype=torch.int64) for name in ("source", "target"))
    run = trace(model.eval(), src, tgt, torch.full((_SIZES["batch"],), _SIZES["source"]))
    headings = catalogue(lang, "shapes")["headings"]
    operations = _table(headings["operations"], _operations(lang))
    return say(
        lang, "shapes.page", operations=operations, modules=_table(headings["modules"], _modules(run, lang)), **_SIZES
    )
