"""One run of `trace train`: from a scenario to a checkpoint, its traces and its score."""

import hashlib
import inspect
import math
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import nn

from .. import limits
from ..errors import BadInput
from ..experiment import Experiment
from ..experiment.recording import record
from ..files import CHECKPOINT, TRACE, replacing, require_free
from ..run.arguments import argument_names
from ..run.code import code_of, describe, find_class, user_code
from ..run.model import build_model
from ..run.vocabulary import CheckpointInfo, Vocabulary, join_tokens
from ..scenario.schema import Scenario
from ..scenario.training import Train
from . import grammar, loop
from .data import Pair, batches, hold_out, pack
from .pair_files import read_pairs
from .resume import resume, resume_point, savable

# For the constructor arguments that a scenario leaves out.
DEFAULT_ARGS = {"num_hiddens": 32, "num_heads": 2, "ffn_num_hiddens": 64, "num_layers": 2, "dropout": 0.1}
# Below this many weights, more threads gain little, and on a busy machine they wait for each other several times over.
SMALL = 250_000


class Session:
    """A session never reads `model.weights`: that is what the scenario runs with, once it is trained.

    Each epoch is saved to the file `unfinished`, with its traces beside it. The same run goes on from that file, and
    only a run that finishes replaces the checkpoint at `path`.
    """

    def __init__(self, scenario: Scenario, path: Path) -> None:
        self.scenario, self.settings, self.path = scenario, scenario.train or Train(), path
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
        require_free(path, CHECKPOINT)
        for epoch in settings.trace_epochs:
            require_free(_trace_file(path, epoch), TRACE)
        with self.calling_the_model():
            self.optimizer = torch.optim.Adam(loop.trainable(self.model), lr=settings.lr, fused=True)
            self.saved = self.unfinished = path.with_suffix(f".unfinished-{self._fingerprint()}.safetensors")
        if self.unfinished.exists():
            self._restore()

    @property
    def traces(self) -> dict[int, Path]:
        """The trace files of the finished epochs, which lie beside `saved`."""
        epochs = sorted(epoch for epoch in self.settings.trace_epochs if epoch <= len(self.losses))
        return {epoch: file for epoch in epochs if (file := _trace_file(self.saved, epoch)).exists()}

    def others_unfinished(self) -> list[Path]:
        """Return the files of the runs for the same checkpoint that had other settings, data or code."""
        pattern = re.escape(self.path.stem) + r"\.unfinished-[0-9a-f]+\.safetensors"
        found = (file for file in self.path.parent.glob("*") if re.fullmatch(pattern, file.name))
        return sorted(file for file in found if file != self.unfinished)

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
        accepted = (
            {} if getattr(kind, "__init__", None) is nn.Module.__init__ else dict(inspect.signature(kind).parameters)
        )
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

    @torch.no_grad()
    def _fingerprint(self) -> str:
        """Return a hash of what decides the run's result: its settings, data, first weights and the model's code."""
        scenario, device = self.scenario, loop.device_of(self.model)
        settings = (scenario.seed, str(device), torch.__version__, self.settings.model_dump(exclude={"pairs"}))
        digest = hashlib.sha256(repr((settings, sorted(self.info.args.items()), self.pairs, self.held_out)).encode())
        if code := user_code(type(self.model)):
            files = (getattr(module, "__file__", None) for module in code.siblings.values())
            for file in (code.path, *sorted(filter(None, files))):
                digest.update(Path(file).read_bytes())
        src, valid_lens, tgt, _ = next(batches(self.data, 8, device))
        with Experiment(self.model, {}).trial(train=False):  # the logits stand for code in installed packages
            logits = loop.logits_of(self.model, src, tgt, valid_lens)
        digest.update(safetensors.torch.save(savable(self.model.state_dict() | {"/logits": logits})))
        return digest.hexdigest()[:12]

    def train(self, advance: Callable[[], None], announce: Callable[[int, float], None]) -> None:
        """End with the last finished epoch in the model and in the file `saved`, also after Ctrl-C."""
        started, finished = time.perf_counter() - self.seconds, len(self.losses)
        try:
            with self.calling_the_model():
                if not finished:
                    self._trace(0)
                seed = self.scenario.seed
                for loss in loop.fit(self.model, self.optimizer, self.data, self.settings, seed, finished, advance):
                    self.losses.append(loss)
                    self.seconds = time.perf_counter() - started
                    self._check_finite()
                    self._trace(len(self.losses))
                    self._write(self.unfinished, resume_point(self.model, self.optimizer, (self.losses, self.seconds)))
                    announce(len(self.losses), loss)
        except KeyboardInterrupt:
            if not self.unfinished.exists():
                raise
            self.interrupted = True
            self._restore()
        finally:
            if not self.unfinished.exists():
                self._discard()
        if not (self.interrupted and self.path.exists()):
            self._publish()
        if not self.interrupted:
            self._discard()

    def _write(self, path: Path, tensors: dict[str, torch.Tensor]) -> None:
        with replacing(path, CHECKPOINT) as file:
            file.write(safetensors.torch.save(tensors, self.info._replace(epoch=len(self.losses)).metadata()))

    def _restore(self) -> None:
        try:
            point = safetensors.torch.load(self.unfinished.read_bytes())
            self.losses, self.seconds = resume(self.model, self.optimizer, point)
        except (OSError, safetensors.SafetensorError, KeyError, ValueError, RuntimeError) as error:
            raise BadInput(f"{self.unfinished}: cannot resume from it. Delete it to start again.") from error

    def _publish(self) -> None:
        for epoch, trace in self.traces.items():
            with replacing(_trace_file(self.path, epoch), TRACE) as file:
                file.write(trace.read_bytes())
        self._write(self.path, savable(self.model.state_dict()))
        self.saved = self.path

    def _discard(self) -> None:
        self.unfinished.unlink(missing_ok=True)
        for epoch in self.settings.trace_epochs:
            _trace_file(self.unfinished, epoch).unlink(missing_ok=True)

    def _check_finite(self) -> None:
        if not math.isfinite(self.losses[-1]):
            self._discard()  # resuming would fail in the same way
            raise self.scenario.blame(
                "train.lr",
                f"the loss became {self.losses[-1]} in epoch {len(self.losses)}, so no checkpoint was written. "
                "Lower the learning rate, or look for a fault in the model with `trace check`.",
            )

    @torch.no_grad()
    def _trace(self, epoch: int) -> None:
        """Trace one pair with dropout off, so that two such traces differ only by what was learnt."""
        if epoch not in self.settings.trace_epochs:
            return
        source, target = self.settings.trace_pair or map(join_tokens, (self.held_out or self.pairs)[0])
        src, tgt = self.info.encode([source]), self.info.encode([target], target=True)
        inputs = [torch.tensor(values, device=loop.device_of(self.model)) for values in (src.ids, tgt.ids, src.lengths)]
        labels = dict(zip(argument_names(self.model), (src.tokens, tgt.tokens), strict=False))
        scenario = self.scenario
        with Experiment(self.model, {}, scenario.seed).trial(train=False):
            with record(self.model, labels=labels) as trace:
                self.model(*inputs)
            trace.meta.update(name=scenario.name, run=f"epoch{epoch}", seed=scenario.seed, scenario=scenario.resolved())
            trace.save(_trace_file(self.unfinished, epoch))


def _trace_file(checkpoint: Path, epoch: int) -> Path:
    return checkpoint.with_suffix(f".epoch{epoch}.trace")
