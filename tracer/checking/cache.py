"""That a decoder which keeps a cache goes on counting positions from one call to the next."""

from collections.abc import Iterator

import numpy as np
import torch

from ..experiment.recording import record
from ..mistakes.report import Phrase, Verdict
from .case import Case
from .positions import find_signals
from .replay import values


def check_cache(case: Case) -> Iterator[Verdict]:
    """Feeds one token twice. Where the positions are mixed in, the two calls must differ."""
    subject, decoder = case.subject, case.subject.decoder
    if decoder is None or decoder.prompt is None:
        return
    token = decoder.prompt[:, :1]
    with subject.trial({}, train=False), torch.no_grad():
        decoder.begin()
        with record(subject.model) as trace:
            for cached in (0, 1):
                decoder.step(token, cached)
    for signal in find_signals(case):
        site = signal.step.module, signal.step.source, signal.step.op
        first, second = ([x for x in trace if x.top_call == n and (x.module, x.source, x.op) == site] for n in (1, 2))
        if signal.by_position and first and second and not signal.by_sample:
            if np.array_equal(values(first[-1]), values(second[-1])):
                yield Verdict("finding", "position", Phrase("restart"), signal.step, Phrase("mend.restart"))
            else:
                yield Verdict("passed", "position", Phrase("pass.cache"))
