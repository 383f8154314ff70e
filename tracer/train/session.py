"""One run of `trace train`: from a scenario to a checkpoint, its traces and its score."""

import inspect
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from .. import limits
from ..files import replacing
from ..run.execute import trace_prepared
from ..run.prepare import Prepared, build_model, model_class
from ..run.target import argument_names
from ..run.vocabulary import CheckpointInfo, Vocabulary
from ..scenario.schema import Scenario
from ..scenario.training import Train
from . import grammar, loop
from .data import Pair, hold_out, pack, read_pairs

# For the constructor arguments that a scenario leaves out.
DEFAULT_ARGS = {"num_hiddens": 32, "num_heads": 2, "ffn_num_hiddens": 64, "num_layers": 2, "dropout": 0.1}


class Session:
    """Always starts from new weights: `model.weights` is what the scenario runs with, once it is trained."""

    def __init__(self, scenario: Scenario) -> None:
        self.scenario, self.settings = scenario, scenario.train or Train()
        settings = self.settings
        self.pairs, self.held_out = hold_out(self._read(), settings.held_out, scenario.seed)
        source = Vocabulary.of((pair.source for pair in self.pairs), settings.min_count)
        target = Vocabulary.of((pair.target for pair in self.pairs), settings.min_count)
        self.info = CheckpointInfo(self._arguments(len(source), len(target)), source, target, epoch=0)
        self.data = pack(self.pairs, source, target, settings.max_length)
        self.model = build_model(scenario, self.info.args)
        loop.initialise(self.model)
        self.losses: list[float] = []  # of the finished epochs, in nats per token
        self.seconds = 0.0
        self.interrupted = False
        self.traces: dict[int, Path] = {}

    def _read(self) -> list[Pair]:
        settings = self.settings
        if settings.pairs is None:
            return [Pair.of(*pair) for pair in grammar.sentence_pairs(self.scenario.seed)[: settings.first]]
        pairs = read_pairs(self.scenario.path_of(settings.pairs), settings.first)
        longest = min(max(len(sentence) + 1 for pair in pairs for sentence in pair), settings.max_length)
        if len(pairs) * longest > limits.TRAINING_TOKENS:
            raise self.scenario.blame(
                "train.pairs",
                f"{len(pairs):,} pairs of up to {longest} tokens pass the limit of {limits.TRAINING_TOKENS:,} tokens. "
                "Lower `max_length`, or set `first`.",
            )
        return pairs

    def _arguments(self, source_size: int, target_size: int) -> dict[str, Any]:
        kind = model_class(self.scenario)
        accepted = inspect.signature(kind).parameters
        takes_any = any(each.kind is each.VAR_KEYWORD for each in accepted.values())
        if "vocab_size" not in accepted and not takes_any:
            raise self.scenario.blame(
                "model.class",
                f"{kind.__name__} takes no vocab_size, so it cannot learn to translate. Train a Transformer whose "
                "constructor takes vocab_size and whose forward(src, tgt, valid_lens) returns logits.",
            )
        args = {name: value for name, value in DEFAULT_ARGS.items() if name in accepted} | self.scenario.model.args
        if "tgt_vocab_size" in accepted:
            return args | {"vocab_size": source_size, "tgt_vocab_size": target_size}
        return args | {"vocab_size": max(source_size, target_size)}

    def train(self, path: Path, advance: Callable[[], None], announce: Callable[[int, float], None]) -> None:
        """Ends with the last finished epoch in the model and at `path`, also after Ctrl-C."""
        kept: tuple[dict[str, Tensor], int] | None = None
        with replacing(path) as file:  # opened first: a place that cannot be written must not cost a whole training
            started = time.perf_counter()
            try:
                self._trace(path, 0)
                for epoch, loss in enumerate(loop.fit(self.model, self.data, self.settings, self.scenario.seed, advance), 1):
                    if not math.isfinite(loss):
                        raise self.scenario.blame(
                            "train.lr",
                            f"the loss became {loss} in epoch {epoch}, so no checkpoint was written. "
                            "Lower the learning rate, or look for a fault in the model with `trace check`.",
                        )
                    self.losses.append(loss)
                    kept = (_copy_of_weights(self.model), epoch)
                    announce(epoch, loss)
                    self._trace(path, epoch)
            except KeyboardInterrupt:
                if kept is None:
                    raise
                self.interrupted = True
            assert kept is not None
            self.seconds = time.perf_counter() - started
            weights, epoch = kept
            file.write(safetensors.torch.save(weights, self.info._replace(epoch=epoch).metadata()))
        del self.losses[epoch:]
        self.model.load_state_dict(weights)

    def _trace(self, checkpoint: Path, epoch: int) -> None:
        if epoch in self.settings.trace_epochs:
            path = checkpoint.with_suffix(f".epoch{epoch}.trace")
            with torch.random.fork_rng(devices=()):
                self.sample_trace(epoch).save(path)
            self.traces[epoch] = path
