"""The built-in Transformer's function, written in every style that we could think of, with plantable mistakes.

Each choice of style is independent of the others. As in the zoo, `# at: NAME…` marks the fair places to report NAME.
"""

import linecache
import math
from functools import cache
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import nn

import tracer
from tracer.models import PositionalEncoding, Transformer

CHOICES = {
    "project": ("separate", "reversed", "fused", "interleaved", "matrix", "per-head", "loop", "strided"),
    "product": ("matmul", "folded", "einsum", "sdpa"),
    "scale": ("scores", "queries", "both"),
    "mask": ("fill", "big", "add", "where", "assign"),
    "softmax": ("torch", "shifted", "plain"),
    "norm": ("torch", "var", "squares", "moments"),
    "layout": ("batch", "sequence-inside", "sequence"),
}
CODES = {
    "no-scale": "scale",
    "width-scale": "scale",
    "no-root": "scale",
    "no-embedding-scale": "scale",
    "softmax-queries": "softmax-axis",
    "softmax-heads": "softmax-axis",
    "mask-inverted": "mask-inverted",
    "padding-inverted": "mask-inverted",
    "mask-added": "mask-ineffective",
    "mask-zero": "mask-ineffective",
    "mask-late": "mask-ineffective",
    "row-masked": "non-finite",
    "no-causal": "future-leak",
    "causal-shifted": "future-leak",
    "no-padding": "padding-leak",
    "no-cross-padding": "padding-leak",
    "padding-shifted": "padding-leak",
    "split-scrambled": "heads-scrambled",
    "merge-scrambled": "heads-scrambled",
    "no-position": "position",
    "position-by-batch": "position",
    "position-halves": "position",
    "norm-across": "norm",
    "norm-unbiased": "norm",
    "norm-eps": "norm",
    "norm-uncentred": "norm",
    "no-norm": "norm",
    "dropout-eval": "dropout",
    "gelu": "activation",
    "no-residual": "residual",
}
NOT_IN_SDPA = ("softmax-queries", "softmax-heads", "mask-zero", "mask-late")


class Way(NamedTuple):
    project: str = "separate"
    product: str = "matmul"
    scale: str = "scores"
    mask: str = "fill"
    softmax: str = "torch"
    norm: str = "torch"
    layout: str = "batch"
    bug: str | None = None


class Affine(nn.Module):
    """Keeps its matrix as (inputs, outputs)."""

    def __init__(self, inputs, outputs):
        super().__init__()
        self.matrix = nn.Parameter(torch.randn(inputs, outputs) / inputs**0.5)
        self.offset = nn.Parameter(torch.randn(outputs) / 4)

    def forward(self, x):
        return x @ self.matrix + self.offset


class Standardise(nn.Module):
    def __init__(self, width, way):
        super().__init__()
        self.way, self.g, self.b = way, nn.Parameter(torch.ones(width)), nn.Parameter(torch.zeros(width))

    def forward(self, x):
        style, bug, n = self.way.norm, self.way.bug, x.shape[-1]
        eps, over = 1e-2 if bug == "norm-eps" else 1e-5, (0, 2) if bug == "norm-across" else -1
        if style == "torch" and bug not in ("norm-across", "norm-unbiased", "norm-uncentred"):
            return F.layer_norm(x, (n,), self.g, self.b, eps)  # at: norm-eps
        if bug == "norm-uncentred":
            return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + eps) * self.g + self.b  # at: norm-uncentred
        mean = x.mean(over, keepdim=True)  # at: norm-across
        if style == "moments" and bug != "norm-unbiased":
            variance = (x * x).mean(over, keepdim=True) - mean**2
        elif style == "squares" and bug != "norm-across":
            variance = ((x - mean) ** 2).sum(-1, keepdim=True) / (n - (bug == "norm-unbiased"))  # at: norm-unbiased
        else:
            variance = x.var(over, keepdim=True, correction=int(bug == "norm-unbiased"))  # at: norm-unbiased
        return self.g * (x - mean) / (variance + eps) ** 0.5 + self.b  # at: norm-eps


def hide(scores, seen, way):
    if way.bug == "mask-added":
        return scores + seen.float()  # at: mask-added
    if way.bug == "mask-zero":
        return scores.masked_fill(~seen, 1e-9)  # at: mask-zero
    if way.mask == "add":
        return scores + (1 - seen.float()) * torch.finfo(scores.dtype).min  # at: MASKS
    if way.mask == "where":
        return torch.where(seen, scores, -1e4)  # at: MASKS
    if way.mask == "assign":
        scores[~seen.expand_as(scores)] = -1e6  # at: MASKS
        return scores
    return scores.masked_fill(seen == 0, -1e9 if way.mask == "big" else -math.inf)  # at: MASKS


def share(scores, way, key, query, head):
    axis = {"softmax-queries": query, "softmax-heads": head}.get(way.bug, key)
    if way.softmax == "torch":
        return torch.softmax(scores, axis)  # at: SOFTMAX
    if way.softmax == "shifted":
        powers = (scores - scores.max(axis, keepdim=True).values).exp()
        return powers / powers.sum(axis, keepdim=True)  # at: SOFTMAX
    return torch.exp(scores - scores.logsumexp(axis, keepdim=True))  # at: SOFTMAX


def attend(q, k, v, seen, way, width):
    """Attend on (batch, head, position, head_dim); `seen` is (batch, 1, query, key) or None."""
    batch, heads, length, size = q.shape
    factor = {"no-scale": 1, "width-scale": width**-0.5, "no-root": 1 / size}.get(way.bug, size**-0.5)
    if way.product == "sdpa":
        seen = seen.float() if seen is not None and way.bug == "mask-added" else seen
        return F.scaled_dot_product_attention(q, k, v, seen, scale=factor)  # at: SCALE MASKS SOFTMAX mask-added
    if way.scale == "queries" and factor != 1:
        q = q * factor  # at: SCALE
    elif way.scale == "both" and factor != 1:
        q, k = q * factor**0.5, k * factor**0.5  # at: SCALE
    axes = (-1, -2, 1)
    if way.product == "folded":
        q, k, v, axes = q.flatten(0, 1), k.flatten(0, 1), v.flatten(0, 1), (2, 1, 0)
        seen = None if seen is None else seen[:, 0].repeat_interleave(heads, 0)
        scores = torch.bmm(q, k.transpose(1, 2))  # at: SCALE
    elif way.product == "einsum":
        seen, axes = None if seen is None else seen.permute(3, 1, 0, 2), (0, 3, 1)
        scores = torch.einsum("bhqd,bhkd->khbq", q, k)  # at: SCALE
    else:
        scores = q @ k.mT  # at: SCALE
    if way.scale == "scores" and factor != 1:
        scores = scores / (1 / factor)  # at: SCALE
    if seen is not None and way.bug != "mask-late":
        scores = hide(scores, seen, way)
    weights = share(scores, way, *axes)
    if seen is not None and way.bug == "mask-late":
        weights = weights * seen  # at: mask-late
    if way.product == "einsum":
        return torch.einsum("khbq,bhkd->bhqd", weights, v)
    return (weights @ v).reshape(batch, heads, length, size)


class Mixer(nn.Module):
    def __init__(self, width, heads, way):
        super().__init__()
        self.way, self.heads, self.size, style = way, heads, width // heads, way.project
        if style in ("fused", "interleaved"):
            self.qkv = nn.Linear(width, 3 * width)
        elif style == "per-head":
            self.w = nn.ParameterList(torch.randn(heads, width, self.size) / width**0.5 for _ in range(3))
            self.b = nn.ParameterList(torch.randn(heads, 1, self.size) / 4 for _ in range(3))
        elif style == "loop":
            self.each = nn.ModuleList(
                nn.ModuleDict({n: nn.Linear(width, self.size) for n in "qkv"}) for _ in range(heads)
            )
        else:
            self.maps = nn.ModuleDict({n: (Affine if style == "matrix" else nn.Linear)(width, width) for n in "vqk"})
        self.out = (Affine if style == "matrix" else nn.Linear)(width, width)

    def split(self, x):
        batch, length, _ = x.shape
        if self.way.bug == "split-scrambled":
            return x.reshape(batch, self.heads, length, -1)  # at: split-scrambled
        if self.way.project == "strided":
            return x.view(batch, length, -1, self.heads).permute(0, 3, 1, 2)
        return x.view(batch, length, self.heads, -1).transpose(1, 2)

    def project(self, x, memory):
        style = self.way.project
        if style == "per-head":
            given = zip((x, memory, memory), self.w, self.b, strict=True)
            return [torch.einsum("btc,hcd->bhtd", each, w) + b for each, w, b in given]
        if style in ("fused", "interleaved"):
            both = [self.qkv(x)] * 2 if memory is x else [self.qkv(x), self.qkv(memory)]
            if style == "fused":
                return [self.split(both[n > 0].chunk(3, -1)[n]) for n in range(3)]
            return [self.split(both[n > 0]).chunk(3, -1)[n] for n in range(3)]
        made = {
            n: self.split(self.maps[n](x if n == "q" else memory)) for n in ("vkq" if style == "reversed" else "qkv")
        }
        return made["q"], made["k"], made["v"]

    def forward(self, x, memory, seen):
        way, width = self.way, x.shape[-1]
        if way.layout != "batch":
            x, memory = [x.transpose(0, 1)] * 2 if memory is x else (x.transpose(0, 1), memory.transpose(0, 1))
        if way.project == "loop":
            results = []
            for head in self.each:
                q, k, v = head["q"](x), head["k"](memory), head["v"](memory)
                results.append(attend(q[:, None], k[:, None], v[:, None], seen, way, width))
            mixed = torch.cat(results, 1)
        else:
            mixed = attend(*self.project(x, memory), seen, way, width)
        if way.bug != "merge-scrambled":
            mixed = mixed.permute(0, 2, 3, 1) if way.project == "strided" else mixed.transpose(1, 2)
        merged = mixed.reshape(x.shape)  # at: merge-scrambled
        return self.out(merged if way.layout == "batch" else merged.transpose(0, 1))


class Stage(nn.Module):
    def __init__(self, width, heads, way, cross):
        super().__init__()
        self.bug = way.bug
        self.down, self.up = nn.Linear(2 * width, width), nn.Linear(width, 2 * width)
        self.mixers = nn.ModuleList(Mixer(width, heads, way) for _ in range(1 + cross))
        self.norms = nn.ModuleList(Standardise(width, way) for _ in range(2 + cross))

    def forward(self, x, seen, memory=None, memory_seen=None):
        x = x + self.mixers[0](x, x, seen)
        x = x if self.bug == "no-norm" and memory is None else self.norms[0](x)
        if memory is not None:
            x = self.norms[2](x + self.mixers[1](x, memory, memory_seen))
        hidden = self.up(x)  # at: no-norm
        hidden = F.gelu(hidden) if self.bug == "gelu" else hidden.clamp(min=0)  # at: gelu
        y = self.down(F.dropout(hidden, 0.2, self.bug == "dropout-eval"))  # at: dropout-eval
        return self.norms[1](y if self.bug == "no-residual" else y + x)  # at: no-residual


class Variant(nn.Module):
    def __init__(self, way, vocab=23, width=16, heads=4, layers=2):
        super().__init__()
        self.way = way
        self.head = nn.Linear(width, vocab)
        self.target_words, self.source_words = nn.Embedding(vocab, width), nn.Embedding(vocab, width)
        self.reading = nn.ModuleList(Stage(width, heads, way, False) for _ in range(layers))
        self.writing = nn.ModuleList(Stage(width, heads, way, True) for _ in range(layers))

    def embed(self, table, ids):
        bug, width, across = self.way.bug, table.embedding_dim, self.way.layout != "batch"
        x = table(ids)  # at: no-embedding-scale
        x = x if bug == "no-embedding-scale" else x * width**0.5  # at: no-position
        along = int(across == (bug == "position-by-batch"))
        angles = torch.arange(x.shape[along])[:, None] * torch.exp(torch.arange(0, width, 2) * -math.log(1e4) / width)
        waves = torch.stack([angles.sin(), angles.cos()], 1 if bug == "position-halves" else 2).flatten(1)
        return x if bug == "no-position" else x + waves.to(x).unsqueeze(1 - along)  # at: POSITIONS

    def forward(self, src, tgt, valid_lens):
        way, bug = self.way, self.way.bug
        if way.layout == "sequence-inside":
            src, tgt = src.T, tgt.T
        x, memory = self.embed(self.target_words, tgt), self.embed(self.source_words, src)
        keys, queries = (ids.shape[way.layout == "batch"] for ids in (src, tgt))
        real = torch.arange(keys) < valid_lens[:, None, None, None] + (bug == "padding-shifted")
        past = torch.ones(len(valid_lens), 1, queries, queries, dtype=torch.bool)
        past = past.tril({"row-masked": -1, "causal-shifted": 1}.get(bug, 0))
        real = {"padding-inverted": ~real, "no-padding": None}.get(bug, real)
        past = {"mask-inverted": ~past, "no-causal": None}.get(bug, past)
        for stage in self.reading:
            memory = stage(memory, real)
        for stage in self.writing:
            x = stage(x, past, memory, None if bug == "no-cross-padding" else real)
        return self.head(x.transpose(0, 1) if way.layout == "sequence-inside" else x)


class Stock(nn.Module):
    """The same function from torch.nn's own layers."""

    def __init__(self, vocab=23, width=16, heads=4, layers=2):
        super().__init__()
        self.source, self.target = nn.Embedding(vocab, width), nn.Embedding(vocab, width)
        self.positions = PositionalEncoding(width)
        self.core = nn.Transformer(width, heads, layers, layers, 2 * width, batch_first=True)
        self.core.encoder.norm = self.core.decoder.norm = None
        self.out = nn.Linear(width, vocab)

    def forward(self, src, tgt, valid_lens):
        root, padding = self.out.in_features**0.5, torch.arange(src.shape[1]) >= valid_lens[:, None]
        src, tgt = self.positions(self.source(src) * root), self.positions(self.target(tgt) * root)
        future = torch.ones(tgt.shape[1], tgt.shape[1], dtype=torch.bool).triu(1)
        masks = {"tgt_mask": future, "src_key_padding_mask": padding, "memory_key_padding_mask": padding}
        return self.out(self.core(src, tgt, **masks))


REFERENCES = {
    "built-in": lambda layers: Transformer(23, 16, 4, 32, layers, use_bias=True),
    "torch.nn": lambda layers: Stock(layers=layers),
}
WAYS = {
    "fused QKV": Way("fused", "matmul", "scores", "big", "torch", "var", "batch"),
    "einsum, sequence-first": Way("per-head", "einsum", "queries", "add", "shifted", "squares", "sequence"),
    "a loop over heads": Way("loop", "matmul", "both", "where", "plain", "moments", "batch"),
    "folded heads, bare matrices": Way("matrix", "folded", "scores", "assign", "torch", "torch", "sequence-inside"),
    "fused kernel": Way("interleaved", "sdpa", "scores", "fill", "torch", "torch", "batch"),
}
_GROUPS = {
    "MASKS": "mask-inverted padding-inverted row-masked causal-shifted padding-shifted",
    "SOFTMAX": "softmax-queries softmax-heads no-causal no-padding no-cross-padding mask-late",
    "SCALE": "no-scale width-scale no-root",
    "POSITIONS": "position-by-batch position-halves",
}


def bugs_of(way):
    """Return the mistakes that this way of writing leaves room for."""
    absent = NOT_IN_SDPA if way.product == "sdpa" else ()
    absent += ("split-scrambled",) if way.project in ("loop", "per-head") else ()
    return [bug for bug in CODES if bug not in absent]


def is_at(step, bug):
    """Return whether a step stands on a line that is marked for this mistake."""
    if not step.source or step.source.file != __file__:
        return False
    marks = linecache.getline(__file__, step.source.line).partition("# at: ")[2].split()
    return any(bug in _GROUPS.get(mark, mark).split() for mark in marks)


@cache
def _prepared(way, reference, layers, sizes, seed):
    """Return a reference's weights as a variant holds them, that variant's inputs, and the reference's trace."""
    torch.manual_seed(seed)
    batch, source, target = sizes
    inputs = {"src": torch.randint(23, (batch, source)), "tgt": torch.randint(23, (batch, target))}
    own = {name: ids.T.contiguous() if way.layout == "sequence" else ids for name, ids in inputs.items()}
    lengths = {"valid_lens": torch.tensor([source, 3, 2, 1][:batch])}
    theirs, mine = REFERENCES[reference](layers).eval(), Variant(way, layers=layers)
    for weight in theirs.parameters():
        weight.data += 0.1 * torch.randn_like(weight) * (weight.dim() == 1)  # no gain of 1 or bias of 0 hides a slip
    tracer.copy_weights(theirs, mine, inputs | lengths, own | lengths)
    return mine.state_dict(), own | lengths, tracer.trace(theirs, **inputs, **lengths)


def traces(way, reference="built-in", layers=1, sizes=(3, 7, 5), seed=0):
    """Return the traces of a variant that was given a reference's weights and of that reference, on the same tokens."""
    weights, inputs, expected = _prepared(way._replace(bug=None), reference, layers, sizes, seed)
    torch.manual_seed(seed)
    planted = Variant(way, layers=layers).eval()
    planted.load_state_dict(weights)
    return tracer.trace(planted, **inputs), expected
