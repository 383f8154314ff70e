"""The order of the rules, and the report that their verdicts make."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain

from ..core.trace import Trace
from ..mistakes.report import CHOICES, Phrase, Report, Verdict
from ..read.nan_origin import find_origin
from .cache import check_cache
from .case import Case
from .experiments import check_future, check_randomness, check_samples
from .gradients import check_gradients
from .heads import check_heads
from .masking import maskings_of
from .masks import Reasons, causal_streams, check_masks, why_causal
from .norms import check_norms
from .opening import open_case
from .padding_leak import check_padding
from .positions import check_positions
from .replay import CannotReplay
from .scale import check_scale
from .subject import Subject

_OF_MASKS = ("mask-inverted", "mask-ineffective")
_OF_ATTENTION = ("scale", "softmax-axis", "heads-scrambled", *_OF_MASKS)
_OF_EACH_POSITION = ("future-leak", "padding-leak", "batch-leak", *_OF_MASKS)  # a thinned run cannot pass these


def _causal_in_training(case: Case) -> Reasons:
    """A mask that is there in train mode only still shows what the model means to hide."""
    subject = case.subject
    if subject.model.training or subject.pretrained or subject.causal:
        return {}
    trace = subject.run(case.inputs, train=True)
    other = Case(subject, case.inputs, trace, case.sources, case.paddings)
    return {} if trace.failure else dict.fromkeys(causal_streams(maskings_of(other)), Phrase("why.training"))


def _attention(case: Case, causal: Reasons) -> Iterator[Verdict]:
    """It fills `causal` with the streams that the model's own masks make causal."""
    if not case.attentions:
        yield Verdict("not-checked", "attention", Phrase("skip.no-attention"))
    yield from check_heads(case)
    yield from check_scale(case)
    maskings = maskings_of(case)
    if len(case.grids) < len(case.attentions):
        yield from (Verdict("not-checked", code, Phrase("skip.unread")) for code in _OF_ATTENTION)
    elif len(case.responses) < len(case.grids):
        yield from (Verdict("not-checked", code, Phrase("skip.unread")) for code in _OF_MASKS)
    elif any(each.masks and each.product in case.blamed for each in case.attentions):
        yield from (Verdict("not-checked", code, Phrase("skip.mend-first")) for code in _OF_MASKS)
    unconfirmed = [each for each in case.paddings if not (each.is_declared or any(x.confirms(each) for x in maskings))]
    case.paddings = [each for each in case.paddings if each not in unconfirmed]
    maskings = [replace(masking) for masking in maskings]  # what they knew of padding is out of date
    causal |= causal_streams(maskings) or (_causal_in_training(case) if maskings else {})
    yield from check_masks(case, maskings, causal)


def _non_finite(case: Case, given: Trace, found: list[Verdict]) -> Iterator[Verdict]:
    """On the scenario's own inputs. On ours, only a masked row counts: their size is not the model's fault."""
    origin = find_origin(given)
    if origin is None or origin.cause == "written":
        origin = find_origin(case.trace)
        origin = origin if origin and origin.cause == "masked-row" else None
    if origin is None:
        yield Verdict("passed", "non-finite", Phrase("pass.finite"))
        return
    twin = case.trace.get(origin.step.name)
    explained = {each.product for each in case.attentions} & case.blamed
    is_tiled = any(isinstance(each.phrase, Phrase) and each.phrase.key == "leak.tiled" for each in found)
    if origin.cause != "masked-row" or not (is_tiled or twin in case.after(explained)):
        yield Verdict("finding", "non-finite", origin, origin.other if origin.cause == "masked-row" else origin.step)


def _leaks(case: Case, own: Reasons) -> Iterator[Verdict]:
    yield check_samples(case)
    causal = {}
    for source in case.sources:
        streams = [grid.stream for grid in case.grids if grid.is_self and case.source_at(grid.keys[1]) is source]
        whys = [why_causal(stream, own) for stream in streams]
        if source in case.causal:
            causal[source] = Phrase("why.declared-causal", name=source.name)
        elif whys and whys[0] and all(whys):
            causal[source] = whys[0]
    yield from (check_future(case, source, why) for source, why in causal.items())
    yield from (check_padding(case, padding) for padding in case.paddings)
    known = {name for source in case.sources for name in source.names}
    for name in case.subject.causal:
        if name not in known:
            yield Verdict("not-checked", "future-leak", Phrase("skip.not-tokens", name=name))
    sequences = {source.name for source in case.sources if source.position_axis is not None}
    names = [name for name in case.inputs if name in sequences]  # a source comes before its target
    if names and not causal and not case.subject.causal:
        yield Verdict("not-checked", "future-leak", Phrase("skip.causal", name=names[-1]))
    if names and not case.paddings and not case.subject.padding:
        yield Verdict("not-checked", "padding-leak", Phrase("skip.padding", name=names[0]))


def _excused(subject: Subject, verdict: Verdict) -> Verdict:
    if verdict.level == "finding" and verdict.code in subject.intended:
        return replace(verdict, level="remark", why_remark=Phrase("remark.intended"))
    if verdict.level == "finding" and subject.pretrained and verdict.code in CHOICES:
        return replace(verdict, level="remark", why_remark=Phrase("remark.pretrained"))
    return verdict


def _within_evidence(case: Case, verdict: Verdict) -> Verdict:
    if case.is_thinned and verdict.level == "passed" and verdict.code in _OF_EACH_POSITION:
        return Verdict("not-checked", verdict.code, Phrase("skip.thinned"))
    return verdict


def _gathered(verdicts: Iterable[Verdict]) -> list[Verdict]:
    """One entry for a mistake, however many layers repeat it. A code that has a fault is listed nowhere else.

    A pass that speaks of the whole model, and not of one input, is dropped if a part could not be checked.
    """
    groups: dict[tuple[str, str, str], Verdict] = {}
    for verdict in verdicts:
        kind = verdict.phrase.key if verdict.step and isinstance(verdict.phrase, Phrase) else verdict.evidence("en")
        first = groups.setdefault((verdict.level, verdict.code, kind), verdict)
        if first is not verdict and verdict.step and verdict.step is not first.step:
            first.repeats.append(verdict.step)
    faults = [each for each in groups.values() if each.level in ("finding", "remark")]
    faults.sort(key=lambda each: each.step.index if each.step and each.step.index >= 0 else float("inf"))
    faulty = {each.code for each in faults}
    doubted = {each.code for each in groups.values() if each.level == "not-checked"}

    def overstates(each: Verdict) -> bool:
        is_general = isinstance(each.phrase, Phrase) and not each.phrase.fields
        return each.level == "passed" and is_general and each.code in doubted

    return faults + [each for each in groups.values() if each.code not in faulty and not overstates(each)]


def examine(subject: Subject) -> Report:
    """If the model raises on the scenario's own inputs, the report's trace has a `failure` and there is no verdict."""
    given = subject.run(subject.inputs)
    if given.failure:
        return Report(given, [])
    case, verdicts = open_case(subject, given)
    causal: Reasons = {}
    rules = {
        "attention": _attention(case, causal),
        "norm": check_norms(case),
        "non-finite": _non_finite(case, given, verdicts),
        "leaks": _leaks(case, causal),
        "dropout": check_randomness(case),
        "position": chain(check_positions(case), check_cache(case)),
    }
    for code, rule in rules.items():  # in this order, since each passes over what an earlier one has blamed
        try:
            verdicts += rule
        except CannotReplay as error:
            verdicts.append(Verdict("not-checked", code, Phrase("skip.unrecorded", step=error.args[0])))
    verdicts = [_excused(subject, _within_evidence(case, verdict)) for verdict in verdicts]
    has_findings = any(verdict.level == "finding" for verdict in verdicts)
    verdicts += [_excused(subject, verdict) for verdict in check_gradients(case, has_findings)]
    return Report(given, _gathered(verdicts))
