"""Axis names, inferred from how each axis is used. docs/axes.md gives the rules as a user meets them.

`axes_flow` follows what each axis counts through the run, `axes_rules` names those things, and this module
writes the names on the steps.
"""

from collections.abc import Iterator, Mapping

from ...core.step import Step
from ...core.trace import Contents
from ...errors import BadInput, suggest
from ...ops import Moved
from ..tokens import arguments_by_key, attach_tokens, refuse_unknown
from .flow import Flow, Pairing
from .rules import name_by_attention, name_by_layers, spread
from .scrambles import scrambling_steps
from .strands import Axis, Layout, joint_name

NAMES = ("batch", "position", "feature", "head", "head_dim", "query", "key", "vocab")
Names = tuple[str | None, ...]
Role = tuple[str | None, str | None]  # "query" or "key", and the tokens along that side


def name_axes(contents: Contents, given: Mapping[str, Names]) -> None:
    """Fill in `axes` and `labels` of every node. `given` names the axes of inputs, by argument."""
    flow = Flow(contents)
    scores = _name_strands(contents, flow, given)
    scrambling, doubted = scrambling_steps(flow, scores)
    if lost := scrambling | doubted:
        for step in scrambling:
            step.marks = tuple(dict.fromkeys((*step.marks, "scrambled")))
        flow = Flow(contents, lost)  # later steps have paired unlike axes, and so mixed their names up
        scores = _name_strands(contents, flow, given)
        for step in sorted(lost, key=lambda step: step.index):
            _keep_ends(flow, step)
    _write(contents, flow, scores)


def _name_strands(contents: Contents, flow: Flow, given: Mapping[str, Names]) -> list[Pairing]:
    """Returns the products that are tables of scores."""
    arguments = arguments_by_key(contents)
    for key, names in given.items():
        for step in _named_inputs(contents, arguments, key, names):
            for axis, name in zip(flow.layouts[step], names, strict=True):
                if name and len(axis) == 1:
                    axis[0].side = name if name in ("query", "key") else None
                    spread(axis, "position" if axis[0].side else name)
    scores = name_by_attention(flow)
    attach_tokens(contents, flow, arguments)
    name_by_layers(flow, [step for step in contents.nodes if step.role == "input"])
    for strand in flow.strands.all:
        if strand.made_of and not strand.torn and strand.maker is not strand.pairing:
            strand.side = strand.side or strand.made_of[0].side
    return scores


def _keep_ends(flow: Flow, step: Step) -> None:
    """A scrambling reshape leaves the samples of a first axis and the features of a last, if it keeps their size."""
    source = step.sources[0]
    for end, name in ((0, "batch"), (-1, "feature")):
        (strand,) = flow.layouts[step][end]
        intact = source.shape[end] == strand.size and _name(flow.layouts[source][end]) == name
        if intact and strand.name in (None, name):
            strand.name, strand.torn = name, False


def _named_inputs(contents: Contents, arguments: dict[str, list[Step]], key: str, names: Names) -> list[Step]:
    for word in (word for name in names if name is not None for word in str(name).split("*")):
        if word not in NAMES:
            hint = suggest(word, NAMES) or f" Use {', '.join(NAMES)}, or none for an axis that is none of these."
            raise BadInput(f"axes.{key}: there is no axis name {word!r}.{hint}")
    if twice := next((name for name in names if name and names.count(name) > 1), None):
        raise BadInput(f"axes.{key}: {twice!r} names two axes. Give each name once; scores have a query and a key.")
    refuse_unknown(contents, arguments, "axes", key)
    for step in arguments.get(key, ()):
        if len(step.shape) != len(names):
            raise BadInput(
                f"axes.{key}: {len(names)} name{'s' * (len(names) != 1)} for a tensor of shape {step.shape}. "
                f"Give {len(step.shape)}, one for each axis."
            )
    return arguments.get(key, [])


def _name(axis: Axis) -> str | None:
    names = [None if strand.torn else strand.side or strand.name for strand in axis]
    return names[0] if len(names) == 1 else joint_name(axis, names)


def _unique(names: Names) -> Names:
    """Two axes with one name could not be told apart by it."""
    return names if len(set(names)) == len(names) else tuple(n if names.count(n) == 1 else None for n in names)


def _write(contents: Contents, flow: Flow, scores: list[Pairing]) -> None:
    plain: dict[Layout, tuple[Names, Names]] = {}
    for layout in flow.layouts.values():
        if layout not in plain:
            tokens = tuple(axis[0].tokens if len(axis) == 1 and not axis[0].torn else None for axis in layout)
            plain[layout] = tuple(map(_name, layout)), tokens
    roles = _roles(contents, flow, scores, plain)
    for step in contents.nodes:
        if step.is_alias:
            step.axes, step.labels = step.origin.axes, step.origin.labels
            continue
        layout = flow.layouts[step]
        names, tokens = plain[layout]
        if own := roles.get(step):
            names = tuple(own.get(axis, (None,))[0] or name for axis, name in enumerate(names))
            tokens = tuple(key or own.get(axis, (None, None))[1] for axis, key in enumerate(tokens))
        step.axes = _unique(names)
        # Once samples are sliced or reordered, the index along the batch no longer says whose tokens these are.
        labelled = any(tokens) and not any(s.name == "batch" and s.made_of for axis in layout for s in axis)
        step.labels = tokens if labelled else ()


def _roles(
    contents: Contents, flow: Flow, scores: list[Pairing], plain: dict[Layout, tuple[Names, Names]]
) -> dict[Step, dict[int, Role]]:
    """Which positions serve as queries or as keys: in masks, and in Q, K and V once these are split into heads.

    It runs backwards from each table of scores. An axis that serves as both stays `position`.
    """
    roles: dict[Step, dict[int, Role]] = {}

    def give(step: Step, axis: int, role: Role) -> None:
        layout = flow.layouts[step]
        names = plain[layout][0]
        if "feature" not in names and names[axis] in ("position", None) and not layout[axis][0].blank:
            old = roles.setdefault(step, {}).setdefault(axis, role)
            roles[step][axis] = (role[0] if old[0] == role[0] else None, role[1] if old == role else None)

    for pairing in scores:
        for side in (pairing.query, pairing.key, *(mixing.values for mixing in pairing.mixings)):
            if len(side.positions) == len(flow.layouts[side.step][side.axis]) and not side.positions[0].torn:
                give(side.step, side.axis, ("query" if side is pairing.query else "key", None))
    for step in reversed(contents.nodes):
        own = roles.get(step, {})
        if step in flow.trails:
            names, tokens = plain[flow.layouts[step]]
            own = {axis: (name, tokens[axis]) for axis, name in enumerate(names) if name in ("query", "key")}
        elif step.role != "op" and len(own) < 2:
            roles.pop(step, None)  # an input is more than the mask that is made of it
        for source, source_axis, axis in _origins(flow, step) if own else ():
            if axis in own and source not in flow.trails:
                give(source, source_axis, own[axis])
    for pairing in scores:
        for context in (mixing.context for mixing in pairing.mixings):
            copies = [step for step in contents.consumers[context.index] if "context" in flow.wirings.get(step, ())]
            for step in (context, *copies):
                for axis, strands in enumerate(flow.layouts[step]):
                    if list(strands) == pairing.query.positions and not strands[0].torn:
                        give(step, axis, ("query", None))
    return roles


def _origins(flow: Flow, step: Step) -> Iterator[tuple[Step, int, int]]:
    """An operand, one of its axes, and the step's axis that this becomes."""
    layout = flow.layouts[step]
    for source, labels in flow.wirings.get(step, {}).values():
        free = list(range(len(layout)))
        for place, (label, axis) in enumerate(zip(labels, flow.layouts[source], strict=True)):
            if label is None and (same := next((each for each in free if layout[each] == axis), None)) is not None:
                free.remove(same)
                yield source, place, same
            elif isinstance(label, Moved) and label.axis is not None and label.span is None and label.how == "join":
                yield source, place, label.axis
            elif isinstance(label, int) and label < len(layout) and source.shape[place] == step.shape[label]:
                yield source, place, label
