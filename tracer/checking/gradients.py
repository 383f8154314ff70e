"""That every trainable parameter gets a gradient from the outputs."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from ..core.step import Step
from ..mistakes.report import Phrase, Verdict
from .case import Case
from .replay import downstream, kind

_SHOWN = 3


def _tensors(output: object) -> list[Tensor]:
    """Those in containers, and in the fields of an object such as a dataclass."""
    leaves = tree_leaves(output)
    leaves += tree_leaves([getattr(leaf, "__dict__", None) for leaf in leaves if not isinstance(leaf, Tensor)])
    return [leaf for leaf in leaves if isinstance(leaf, Tensor)]


def _starved(case: Case, train: bool | None) -> list[str] | None:
    """The step names of the parameters that get none. None if no output has a gradient. `.grad` stays as it is."""
    subject = case.subject
    trainable = {name: each for name, each in subject.model.named_parameters() if each.requires_grad}
    with subject.trial(case.inputs, train=train) as inputs, torch.enable_grad():
        try:
            outputs = _tensors(subject.model(**inputs))
        except Exception:  # it ran under no_grad, and it does not with gradients on
            return None
    waiting = [output.grad_fn for output in outputs if output.grad_fn]
    if not waiting:
        return None
    reached, seen = set(map(id, outputs)), set(waiting)
    while waiting:  # autograd's own graph says it, with no backward pass
        node = waiting.pop()
        reached.add(id(getattr(node, "variable", None)))
        earlier = {each for each, _ in node.next_functions if each is not None} - seen
        seen |= earlier
        waiting += earlier
    return [":".join(name.rpartition(".")[::2]) for name, each in trainable.items() if id(each) not in reached]


def _names(names: list[str]) -> Phrase:
    shown = ", ".join(name.replace(":", ".").lstrip(".") for name in names[:_SHOWN])
    return Phrase("names-and-more" if names[_SHOWN:] else "names", names=shown, more=len(names) - _SHOWN)


def _cut(case: Case, parameters: list[Step]) -> Step:
    after = downstream(parameters, case.live)
    steps = [step for step in case.live if step in after and step.role == "op"]
    return next((step for step in steps if step.op in ("detach", "data")), steps[0])


def check_gradients(case: Case, has_findings: bool) -> Iterator[Verdict]:
    if not any(each.requires_grad for each in case.subject.model.parameters()):
        return
    starved = _starved(case, None)
    if starved and (in_training := _starved(case, True)) is not None:  # a layer may be used in training only
        starved = [name for name in starved if name in in_training]
    if starved is None:
        yield Verdict("not-checked", "no-gradient", Phrase("skip.gradient"))
        return
    live = {step.name: step for step in case.live}
    cut, unused = [name for name in starved if name in live], [name for name in starved if name not in live]
    if cut:
        step = _cut(case, [live[name] for name in cut])
        yield Verdict("finding", "no-gradient", Phrase("cut", names=_names(cut)), step)
    if unused:
        read = [reader for name in unused if name in case.trace for reader in case.trace.consumers(case.trace[name])]
        is_routed = any(kind(step) == "selection" or step.op in ("argmax", "nonzero") for step in case.live)
        why = Phrase("remark.consequence") if has_findings else Phrase("remark.routed") if is_routed else None
        why = why or (None if read else Phrase("remark.spare"))  # such as the layer that nn.TransformerEncoder copies
        phrase, mend = Phrase("unused", names=_names(unused)), Phrase("mend.unused")
        step = read[0] if read else Step("parameter", "parameter", (), "", name=unused[0])
        yield Verdict("remark" if why else "finding", "no-gradient", phrase, step, mend, why_remark=why)
    yield Verdict("passed", "no-gradient", Phrase("pass.gradient"))
