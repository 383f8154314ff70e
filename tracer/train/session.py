"""One run of `trace train`: from a scenario to a checkpoint, its traces and its score."""

import inspect
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from .. import limits
from ..api import record
from ..errors import BadInput
from ..files import replacing
from ..run.code import code_of, describe, find_class
from ..run.model import build_model
from ..run.target import argument_names
from ..run.vocabulary import CheckpointInfo, Vocabulary, join_tokens
from ..scenario.schema import Scenario
from ..scenario.training import Train
from . import grammar, loop
from .data import Pair, hold_out, pack
from .pair_files import read_pairs

# For the constructor arguments that a scenario leaves out.
DEFAULT_ARGS = {"num_hiddens": 32, "num_heads": 2, "ffn_num_hiddens": 64, "num_layers": 2, "dropout": 0.1}
# Below this many weights, more threads gain little, and on a busy machine they wait for each other several times over.
SMALL = 250_000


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
        untrained = scenario.model_copy(update={"model": scenario.model.model_copy(update={"weights": None})})
        self.model = build_model(untrained, self.info.args)
        loop.initialise(self.model)
        self.losses: list[float] = []  # of the finished epochs, in nats per token
        self.seconds = 0.0
        self.interrupted = False
        self.traces: dict[int, Path] = {}

    def _read(self) -> list[Pair]:
        settings = self.settings
        if settings.pairs is None:
            return [Pair.of(*pair) for pair in grammar.sentence_pairs(self.scenario.seed)[: settings.first]]
        pairs = read_pairs(self.scenario.file_at("train.pairs", settings.pairs), settings.first)
        longest = min(max(len(sentence) + 1 for pair in pairs for sentence in pair), settings.max_length)
        if len(pairs) * longest > limits.TRAINING_TOKENS:
            raise self.scenario.blame(
                "train.pairs",
                f"{len(pairs):,} pairs of up to {longest} tokens pass the limit of {limits.TRAINING_TOKENS:,} tokens. "
                "Lower `max_length`, or set `first`.",
            )
        return pairs

    def _arguments(self, source_size: int, target_size: int) -> dict[str, Any]:
        if (name := self.scenario.model.class_) is None:
            raise self.scenario.blame("model.pretrained", "training starts from nothing. Use `class: Transformer`.")
        kind = find_class(self.scenario, "model.class", name)
        accepted = {} if kind.__init__ is nn.Module.__init__ else dict(inspect.signature(kind).parameters)
        takes_any = any(each.kind is each.VAR_KEYWORD for each in accepted.values())
        if "vocab_size" not in accepted and not takes_any:
            raise self.scenario.blame(
                "model.class",
                f"{kind.__name__} takes no vocab_size, so it cannot learn to translate. Train a Transformer whose "
                "constructor takes vocab_size and whose forward(src, tgt, valid_lens) returns logits.",
            )
        if isinstance(shape := self.scenario.model.args.get("norm_shape"), list) and len(shape) > 1:
            message = f"{shape} suits one length only, and sentences have many. Use {shape[-1:]}."
            raise self.scenario.blame("model.args.norm_shape", message)
        args = {
            key: value for key, value in DEFAULT_ARGS.items() if key in accepted or takes_any
        } | self.scenario.model.args
        if "tgt_vocab_size" in accepted:
            return args | {"vocab_size": source_size, "tgt_vocab_size": target_size}
        return args | {"vocab_size": max(source_size, target_size)}

    @contextmanager
    def calling_the_model(self) -> Iterator[None]:
        threads = torch.get_num_threads()
        if sum(weight.numel() for weight in self.model.parameters()) < SMALL:
            torch.set_num_threads(1)
        try:
            with code_of(self.model):
                yield
        except (BadInput, BrokenPipeError):
            raise
        except (Exception, SystemExit) as error:
            message = f"{describe(error)}\nTraining calls forward(src, tgt, valid_lens), on sentences of many lengths."
            raise self.scenario.blame("model", message) from error
        finally:
            torch.set_num_threads(threads)

    def train(self, path: Path, advance: Callable[[], None], announce: Callable[[int, float], None]) -> None:
        """Ends with the last finished epoch in the model and at `path`, also after Ctrl-C."""
        kept: tuple[dict[str, Tensor], list[float]] | None = None
        with replacing(path) as file:  # opened first: a place that cannot be written must not cost a whole training
            started = time.perf_counter()
            try:
                with self.calling_the_model():
                    self._trace(path, 0)
                    for loss in loop.fit(self.model, self.data, self.settings, self.scenario.seed, advance):
                        losses = [*(kept[1] if kept else ()), loss]
                        self._check_finite(losses)
                        kept = (_copy_of_weights(self.model), losses)
                        announce(len(losses), loss)
                        self._trace(path, len(losses))
            except KeyboardInterrupt:
                if kept is None:
                    raise
                self.interrupted = True
            assert kept is not None
            self.seconds = time.perf_counter() - started
            weights, self.losses = kept
            file.write(safetensors.torch.save(weights, self.info._replace(epoch=len(self.losses)).metadata()))
        self.model.load_state_dict(weights)

    def _check_finite(self, losses: list[float]) -> None:
        if not math.isfinite(losses[-1]):
            raise self.scenario.blame(
                "train.lr",
                f"the loss became {losses[-1]} in epoch {len(losses)}, so no checkpoint was written. "
                "Lower the learning rate, or look for a fault in the model with `trace check`.",
            )

    @torch.no_grad()
    def _trace(self, checkpoint: Path, epoch: int) -> None:
        """One pair in one pass, with dropout off, so that two such traces differ only by what was learnt."""
        if epoch not in self.settings.trace_epochs:
            return
        source, target = self.settings.trace_pair or map(join_tokens, (self.held_out or self.pairs)[0])
        src, tgt = self.info.encode([source]), self.info.encode([target], target=True)
        inputs = [torch.tensor(values, device=loop.device_of(self.model)) for values in (src.ids, tgt.ids, src.lengths)]
        labels = dict(zip(argument_names(self.model), (src.tokens, tgt.tokens), strict=False))
        with torch.random.fork_rng(devices=()), record(self.model.eval(), labels=labels) as trace:
            self.model(*inputs)
        trace.meta.update(name=self.scenario.name, run=f"epoch{epoch}", seed=self.scenario.seed)
        trace.meta["scenario"] = self.scenario.resolved()
        trace.save(path := checkpoint.with_suffix(f".epoch{epoch}.trace"))
        self.traces[epoch] = path


def _copy_of_weights(model: nn.Module) -> dict[str, Tensor]:
    return {
        name: t.to("cpu", memory_format=torch.contiguous_format, copy=True) for name, t in model.state_dict().items()
    }
