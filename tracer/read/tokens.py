"""The tokens that lie along an axis."""

from collections.abc import Sequence

from ..core.step import Step, steps_in
from ..core.trace import Contents, Trace
from ..errors import BadInput, suggest
from .axes.flow import Flow
from .axes.rules import spread
from .axes.strands import Axis, Strand

_DERIVED = "~"  # starts the key of tokens that were sliced or joined from others


def arguments_by_key(contents: Contents) -> dict[str, list[Step]]:
    """The tensors that top-level calls were given, under `X`, under `X#3` for the third call, and by step name."""
    found: dict[str, list[Step]] = {}
    for call in contents.calls:
        for step in steps_in(call.arguments) if call.parent is None else ():
            local = step.name.removeprefix(f"{call.name}:")
            for key in (local, f"{local}#{step.top_call}", step.name):
                found.setdefault(key, []).append(step)
    return found


def refuse_unknown(contents: Contents, arguments: dict[str, list[Step]], option: str, key: str) -> None:
    """Only after one plain call of the model: a decoding loop may leave an input unused, or not yet used."""
    if key not in arguments and [call.module for call in contents.calls if call.parent is None] == [""]:
        known = [name for name in arguments if "#" not in name and ":" not in name]
        hint = suggest(key, known) or f" Its tensor arguments are: {', '.join(known) or 'none'}."
        raise BadInput(f"{option}.{key}: the model was given no tensor under this name.{hint}")


def _orientation(flow: Flow, step: Step, rows: list[list[str]]) -> tuple[Axis, Axis] | None:
    """The axis of the samples and that of the tokens. A sample may have fewer tokens than there are positions."""
    axes, longest = flow.layouts[step][:2], max(map(len, rows), default=0)
    if len(rows) == 1 and step.shape[:1] == (longest,) and step.shape[1:2] != (1,):
        return (), axes[0]
    options = [
        (a, b) for a, b in ((0, 1), (1, 0)) if axes[1:] and step.shape[a] == len(rows) and step.shape[b] >= longest
    ]
    options.sort(key=lambda option: axes[option[0]][0].name == "position")
    return (axes[options[0][0]], axes[options[0][1]]) if options else None


def attach_tokens(contents: Contents, flow: Flow, arguments: dict[str, list[Step]]) -> None:
    """Put each entry of `contents.labels` on its strand, and work out the tokens of slices and joins of those."""
    labels = contents.labels
    for key in [key for key in labels if key.startswith(_DERIVED)]:
        del labels[key]
    for key in sorted(labels, key=str.isidentifier, reverse=True):  # a key for one call goes over a general one
        named = contents.by_name.get(key) if key not in arguments else None
        steps = [named] if named else arguments.get(key, [])
        found = next(filter(None, (_orientation(flow, step, labels[key]) for step in steps)), None)
        if found:
            samples, positions = found
            spread(positions, "position")
            spread(samples, "batch")
            if len(positions) == 1 and positions[0].name == "position":
                positions[0].tokens = key
        elif key.isidentifier() and not contents.failure:
            refuse_unknown(contents, arguments, "labels", key)
            if steps:
                raise BadInput(
                    f"labels.{key}: {len(labels[key])} lists of tokens do not fit a tensor of shape {steps[0].shape}. "
                    "Give a list for each sample, with a token for each position."
                )
    made: dict[object, str] = {}
    for strand in flow.strands.all if labels else ():
        if strand.made_of and not strand.tokens and all(source.tokens for source in strand.made_of):
            strand.tokens = _derive(strand, labels, made)


def _derive(strand: Strand, labels: dict[str, list[list[str]]], made: dict[object, str]) -> str | None:
    sources, span = strand.made_of, strand.span
    if span == range(sources[0].size):
        return sources[0].tokens
    is_join = strand.maker.op in ("cat", "concat", "concatenate") and sum(s.size for s in sources) == strand.size
    if not (is_join or (span is not None and len(sources) == 1)):
        return None
    parts = tuple((str(source.tokens), source.size) for source in sources)
    if len({len(labels[key]) for key, _ in parts}) > 1:
        return None
    if (parts, span) not in made:  # every layer's cache makes the same join
        rows = [
            [token for key, size in parts for token in _filled(labels[key][sample], size)]
            for sample in range(len(labels[parts[0][0]]))
        ]
        made[parts, span] = f"{_DERIVED}{len(made)}"
        labels[made[parts, span]] = rows if span is None else [[row[place] for place in span] for row in rows]
    return made[parts, span]


def _filled(tokens: list[str], size: int) -> list[str]:
    return tokens[:size] + [""] * (size - len(tokens))


def _sample(step: Step, index: Sequence[int | slice | None], count: int) -> int | None:
    for name, size, chosen in zip(step.axes, step.shape, index, strict=False):
        words = (name or "").split("*")
        if "batch" in words and isinstance(chosen, int) and size and size % count == 0:
            if words[0] == "batch" and (len(words) > 1 or size == count):
                return chosen % size // (size // count)
            if words[-1] == "batch" and len(words) > 1:
                return chosen % count
    return None


def tokens_along(trace: Trace, step: Step, axis: int, index: Sequence[int | slice | None] = ()) -> list[str] | None:
    """A token for each position along `axis`, or None if they are not known.

    `index` has an entry for each axis of the step, of which only the batch's counts: it picks the sample.
    """
    rows = trace.labels.get(step.labels[axis] or "") if step.labels else None
    if not rows:
        return None
    sample = 0 if all(row == rows[0] for row in rows) else _sample(step, index, len(rows))
    return None if sample is None else _filled(rows[sample], step.shape[axis])
