"""A diff as the page's data. It refers to the page's first two runs."""

from ..compare import Gap, Pair
from ..mistakes.diff import Diff
from ..views.output import strict
from .priorities import wanted
from .run import Data, in_both
from .values import Wanted, derived


def _rearranged(diff: Diff, pair: Pair) -> Wanted | None:
    """Return B's value in A's layout, where they differ."""
    if not (pair.a and pair.b and pair.layout and pair.gap):
        return None
    return wanted(diff.a, pair.a.origin, derived(pair.a.shape, pair.b_as_a))._replace(dtype=pair.b.dtype)


def _gap(gap: Gap | None) -> Data | None:
    return gap and {key: strict(getattr(gap, key)) for key in ("cells", "total", "largest", "at", "relative")}


def comparison(diff: Diff) -> Data:
    first = diff.first
    pairs = [
        {"a": pair.a and pair.a.index, "b": pair.b and pair.b.index, "status": pair.status}
        | {"gap": _gap(pair.gap), "grad_gap": _gap(pair.grad_gap), "rearranged": _rearranged(diff, pair)}
        for pair in diff.pairs
    ]
    return {
        "same": diff.same,
        "verdict": in_both(diff.verdict),
        "cause": first
        and {"title": in_both(first.title), "evidence": in_both(first.evidence), "hint": in_both(first.hint)},
        "first": first and diff.pairs.index(first.pair),
        "pairs": pairs,
    }
