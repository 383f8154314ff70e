"""Names for strands, from the way that they are used.

A name spreads along links to every strand that has none yet, and is never changed. So the order of the rules is
the order of our trust in them: the user's word, then attention, then what the other layers suggest.
"""

import math
from collections.abc import Iterable

from ...core.step import STATE_ROLES, Step
from ...ops import kind_of
from .flow import Flow, Pairing, Side, is_feature
from .strands import Axis, Strand, joint_name, strands_of

FEATURES = ("feature", "head_dim")
_SEQUENCE = ("batch", "position")


def spread(strands: Iterable[Strand], name: str) -> None:
    """Name these strands and all that are linked to them, but for two kinds of link that prove nothing.

    A slice of the features may be one head's share, and a slice of a table one row per sample: the whole is neither.
    Heads meet positions or samples only after a scrambling reshape.
    """
    for seed in strands:
        limit = seed.size if name in ("head_dim", "batch") else None
        waiting = [seed]
        while waiting:
            strand = waiting.pop()
            if strand.name is None and (limit is None or strand.size <= limit):
                strand.name = name
                waiting += [link for link in strand.links if name not in _SEQUENCE or not may_be_head(link)]


def may_be_head(strand: Strand) -> bool:
    return (strand.whole is not None and strand.root.learned) or strand.root.maker.op == "stack"


def _alone(axes: Iterable[Axis]) -> list[Strand]:
    return [axis[0] for axis in axes if len(axis) == 1]


def _looks_like_scores(flow: Flow, pairing: Pairing) -> bool:
    """For a product with no weighted sum after it, as when the run failed on the next line."""
    sides = pairing.query, pairing.key
    if any(strand.root.learned or strand.name not in (None, "position") for side in sides for strand in side.positions):
        return False
    inner = [strand for side in sides for strand in side.inner]
    if any(strand.name not in (None, *FEATURES) for strand in inner):
        return False
    if all(strand.name == "position" for side in sides for strand in side.positions):
        return True
    # Without an axis that both share, it may as well compare whole samples.
    return bool(pairing.query.outer) and (pairing.normalised or all(_is_last(flow, strand.root) for strand in inner))


def _compares_channels(pairing: Pairing) -> bool:
    """Attention turned on its side: features attend to features, and the scores sum over the tokens."""
    query, key = pairing.query, pairing.key
    over_features = all(strand.root.learned for strand in query.positions + key.positions)
    return over_features and not any(strand.root.learned or strand.torn for strand in query.inner + key.inner)


def _is_last(flow: Flow, root: Strand) -> bool:
    return root.learned or root in flow.layouts[root.maker][-1]


def _heads(side: Side) -> list[Strand]:
    return [strand for strand in side.outer if is_feature(strand, side.inner) or strand.maker.op == "stack"]


def _name_attention(flow: Flow, pairing: Pairing) -> None:
    sides = [pairing.query, pairing.key, *(mixing.values for mixing in pairing.mixings)]
    for twins, name in ((pairing.query_twins, "query"), (pairing.key_twins, "key")):
        for twin in twins:
            twin.side = name
    heads = [strand for side in sides for strand in _heads(side)]
    others = [strand for strand in pairing.query.outer if strand not in heads]
    if len(others) > 1:
        units = {s for axis in flow.layouts[pairing.query.step] if len(axis) > 1 for s in axis if s.size == 1}
        others = [strand for strand in others if strand not in units or strand is others[0]]
    raw = not any(strand.root.learned for strand in pairing.query.inner)
    if len(others) == 2 and not heads and not others[1].torn and (raw or others[1].size == 1):
        heads.append(others.pop())  # tensors that arrive split, in the order that torch's own attention wants
    for side in sides:
        spread(side.positions, "position")
    spread(heads, "head")
    others = [strand for strand in others if not strand.torn]
    if len(others) == 1:
        spread(others, "batch")
    split = any(strand.name == "head" for strand in pairing.query.outer)
    for side in sides:
        spread(side.inner, "head_dim" if split else "feature")
    width = math.prod(strand.size for strand in pairing.query.inner)
    for head in heads:  # the other half of the split, if a layer comes between it and the product
        outer, inner = head.whole.halves.get(head.size, (None, head)) if head.whole else (None, head)
        if outer is head and inner.size == width:
            spread([inner], "head_dim")


def _name_stacked_heads(flow: Flow) -> None:
    contexts = {mixing.context for pairing in flow.pairings for mixing in pairing.mixings}
    for step in flow.by_kind.get("movement", ()):
        if step.op == "stack" and contexts.issuperset(step.sources):
            spread((strand for strand in strands_of(flow.layouts[step]) if strand.maker is step), "head")


def _name_wholes_and_parts(flow: Flow) -> None:
    for whole, parts in reversed(flow.strands.equals):
        names = [None if part.torn or (part.name in _SEQUENCE and may_be_head(part)) else part.name for part in parts]
        if whole.name is None and (name := joint_name(parts, names)):
            spread([whole], name)
    for whole, parts in flow.strands.equals:
        if whole.name == "head":  # groups of heads, and the copies that a group shares
            spread(parts, "head")
        elif whole.name == "position" and parts[0].whole is not whole:  # the rows and columns of an image
            spread(parts, "position")
        elif whole.name and whole.name.count("*") == len(parts) - 1 and whole.root is whole:  # arrived folded
            for part, name in zip(parts, whole.name.split("*"), strict=True):
                spread([part], name)


def _name_channels(flow: Flow) -> None:
    """Convolutions and the norms that go with them take (batch, channel, …)."""
    for step in (*flow.by_kind.get("convolution", ()), *flow.by_kind.get("norm", ())):
        batched = step.op.startswith("conv") and len(step.shape) == len(flow.wirings[step]["weight"].axes)
        if batched or step.op in ("batch_norm", "instance_norm", "group_norm"):
            for tensor in (step, flow.wirings[step]["input"].step):
                spread(_alone(flow.layouts[tensor][:1]), "batch")
                spread(_alone(flow.layouts[tensor][1:2]), "feature")


def _name_tables(flow: Flow) -> None:
    """Token tables are read at the data. Where several such look-ups are added up, the first is the tokens'."""
    columns: set[Strand] = set()
    for step in flow.by_kind.get("embedding", ()):
        ids, table = (flow.wirings[step][name].step for name in ("input", "weight"))
        rows, column = flow.layouts[table][0], flow.layouts[step][-1][0]
        computed = kind_of(ids).name == "elementwise" and any(s.dtype == ids.dtype for s in ids.sources)
        if ids in flow.counters:
            spread([flow.counters[ids]], "position")
        elif ids in flow.live and not computed and column not in columns and columns.isdisjoint(column.links):
            columns.add(column)
            spread(_alone([rows]), "vocab")


def _name_encoded_positions(flow: Flow) -> None:
    """A table that the model keeps is added to the data: its first rows, or all its rows to what a layer wrote."""
    for step in (*flow.by_kind.get("elementwise", ()), *flow.by_kind.get("failed", ())):
        if step.op != "add" or len(step.sources) != 2:
            continue
        table, data = sorted(step.sources, key=flow.live.__contains__)
        if data not in flow.live or table in flow.live or len(data.shape) < 2:
            continue
        embedded = len(data.shape) == 3 and flow.layouts[data][-1][0].root.learned and table.shape[-1:] != (1,)
        rows = zip(flow.layouts[table][-2::-1], flow.layouts[data][-2::-1], strict=False)
        found = [
            (own[0], met[0])
            for own, met in rows
            if len(own) == len(met) == 1
            and own[0].root.maker.role in STATE_ROLES
            and (own[0].span is not None or (embedded and own[0].size > 1))
        ]
        spread(found[0] if len(found) == 1 else (), "position")


def _name_features(flow: Flow) -> None:
    """What a layer writes is its features, but for a last layer with an output for each token of a table."""
    for kind in ("embedding", "norm"):
        for step in flow.by_kind.get(kind, ()):
            if step.op in ("embedding", "layer_norm", "rms_norm"):
                spread(_alone(flow.layouts[step][-1:]), "feature")
    written: list[tuple[Strand, bool]] = []
    for step, data, weight in flow.layers:
        for label, axis in zip(weight.axes, flow.layouts[weight.step], strict=True):
            if not isinstance(label, int) or kind_of(step).name == "convolution":
                continue
            if label >= len(step.shape) and label == data.axes[-1]:
                spread(_alone([axis]), "feature")
            elif label == len(step.shape) - 1 and label not in data.axes:
                merges_heads = len(flow.layouts[data.step][-1]) > 1
                written += [(strand, merges_heads) for strand in _alone([flow.layouts[step][-1]])]
    vocabularies = {strand.size for strand in flow.strands.all if strand.name == "vocab"}
    for strand, merges_heads in written:
        spread([strand], "vocab" if strand.size in vocabularies and not merges_heads else "feature")


def _name_unused_heads(flow: Flow) -> None:
    """Features split in two, with the outer half moved in front of the positions, are heads with or without scores."""
    for step in flow.by_kind.get("movement", ()):
        layout = flow.layouts[step]
        if len(layout) > 2 and (whole := layout[-1][0].whole) and whole.name == "feature":
            halves = layout[-3][-1], layout[-1][0]
            if halves in whole.halves.values() and layout[-2][0].name == "position" and not halves[0].picked:
                spread(halves[:1], "head")
                spread(halves[1:], "head_dim")
    for whole, parts in flow.strands.equals:
        if whole.name and parts[-1].whole is whole and parts[-1].size == whole.size:
            spread(parts[-1:], whole.name)


def _name_batch_by_elimination(flow: Flow, inputs: Iterable[Step]) -> None:
    for step in inputs:
        strands = [strand for strand in strands_of(flow.layouts[step]) if strand.name not in FEATURES]
        if len(strands) == 2 and {strand.name for strand in strands} == {None, "position"}:
            spread(strands, "batch")


def name_by_attention(flow: Flow) -> list[Pairing]:
    """Returns the pairings that are tables of scores."""
    scores = [pairing for pairing in flow.pairings if pairing.mixings and not _compares_channels(pairing)]
    for pairing in scores:
        _name_attention(flow, pairing)
    for pairing in flow.pairings:
        if not pairing.mixings and _looks_like_scores(flow, pairing):
            _name_attention(flow, pairing)
            scores.append(pairing)
    _name_stacked_heads(flow)
    _name_wholes_and_parts(flow)
    return scores


def name_by_layers(flow: Flow, inputs: Iterable[Step]) -> None:
    _name_channels(flow)
    _name_tables(flow)
    _name_encoded_positions(flow)
    _name_features(flow)
    _name_unused_heads(flow)
    _name_batch_by_elimination(flow, inputs)
    _name_wholes_and_parts(flow)
