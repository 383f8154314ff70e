"""Two linear layers with nothing non-linear between them."""

from collections.abc import Iterator

from ..core.step import Step
from ..graph import chain
from ..read.nan_origin import place
from ..read.sublayers import Stream
from .case import Case
from .finding import Finding, found, passed

_CODE = "no-activation"


def _next_layer(stream: Stream, first: Step) -> Step | None:
    """Return the layer that alone reads this one's result, if only linear steps stand between the two."""

    def following(step: Step) -> Step | None:
        readers = stream.readers(step)
        is_open = step is first or stream.is_linear(step)
        return readers[0] if is_open and len(readers) == 1 and step not in stream.run.results else None

    last = chain(first, following)[-1]
    return last if last is not first and stream.is_layer(last) else None


def _is_adapter(stream: Stream, first: Step, last: Step) -> bool:
    """Return whether the two are added to a layer that reads the same input, as in LoRA."""
    beside = (stream.unmoved(other) for step in stream.onward(last)[1:] for other in stream.sources(step))
    inputs = {stream.unmoved(stream.sources(step)[0]) for step in beside if stream.is_layer(step)}
    return stream.unmoved(stream.sources(first)[0]) in inputs


def alone(case: Case) -> Iterator[Finding]:
    stream = case.stream
    feed_forwards = {each.result for each in stream.sublayers if not each.is_attention}
    ends = {each.result for each in stream.sublayers}
    for first in (step for step in stream.steps if stream.is_layer(step) and step not in ends):
        last, given = _next_layer(stream, first), stream.sources(first)[0]
        # A narrow middle is a matrix of low rank, which takes fewer weights than one layer would.
        if not last or last in stream.projections or first.size < min(given.size, last.size):
            continue
        if not _is_adapter(stream, first, last):
            finding = found(
                _CODE, "no-activation", last, first=place(first), shapes=f"{given.shape} → {first.shape} → {last.shape}"
            )
            yield finding if last in feed_forwards and first.size > given.size else finding.as_remark("linear")
    if feed_forwards:
        yield passed(_CODE)
