"""A model in which no attention is found, so that the rules about attention have nothing to say."""

from collections.abc import Iterator

from .case import Case
from .finding import Finding, not_checked


def alone(case: Case) -> Iterator[Finding]:
    if not case.attentions:
        yield not_checked("attention", "no-attention")
