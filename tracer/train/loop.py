"""The training loop, for any model whose `forward(src, tgt, valid_lens)` returns logits."""

import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn

from ..errors import BadInput
from ..run.outputs import main_output, why_not_logits
from ..run.vocabulary import PAD
from ..scenario.training import Train
from .data import Batch, batches

SCORING_BATCH = 256


def device_of(model: nn.Module) -> torch.device:
    return next(model.parameters()).device


def logits_of(model: nn.Module, src: Tensor, tgt: Tensor, valid_lens: Tensor) -> Tensor:
    logits = main_output(model(src, tgt, valid_lens))
    if why := why_not_logits(logits, tgt):
        raise BadInput(f"{type(model).__name__}.forward {why}")
    assert logits is not None
    return logits


def summed_loss(model: nn.Module, batch: Batch) -> Tensor:
    """Return the cross-entropy in nats, summed over the target tokens that are not padding."""
    logits = logits_of(model, batch.src, batch.tgt, batch.valid_lens)
    return nn.functional.cross_entropy(logits.flatten(0, 1), batch.labels.flatten(), ignore_index=PAD, reduction="sum")


@torch.no_grad()
def initialise(model: nn.Module) -> None:
    """Draw Xavier-uniform linear weights, as in the book, and embeddings whose size is 1 once scaled by √width.

    At torch's default size they drown the positional encoding, and word order is learnt several times more slowly.
    """
    for module in model.modules():
        if isinstance(module, nn.Linear) and module.weight.requires_grad:
            nn.init.xavier_uniform_(module.weight)
        elif isinstance(module, nn.Embedding) and module.weight.requires_grad:
            nn.init.normal_(module.weight, std=module.embedding_dim**-0.5)
            if module.padding_idx is not None:
                module.weight[module.padding_idx] = 0


def trainable(model: nn.Module) -> list[nn.Parameter]:
    return [parameter for parameter in model.parameters() if parameter.requires_grad]


def fit(
    model: nn.Module,
    optimizer: torch.optim.Optimizer,
    data: Batch,
    settings: Train,
    seed: int,
    finished: int,
    advance: Callable[[], None],
) -> Iterator[float]:
    """Yield the loss, in nats per token, of each epoch after the `finished` ones. Call `advance` after each update."""
    parameters = trainable(model)
    shuffler = torch.Generator().manual_seed(seed)
    updates, done = count_updates(data, settings, settings.epochs), count_updates(data, settings, finished)
    tokens = int((data.labels != PAD).sum())
    for epoch in range(settings.epochs):
        order = torch.randperm(len(data.src), generator=shuffler)
        if epoch < finished:
            continue
        model.train()
        total = 0.0
        for batch in batches(data, settings.batch_size, device_of(model), order):
            if settings.schedule == "linear":
                optimizer.param_groups[0]["lr"] = settings.lr * (1 - done / updates)
            optimizer.zero_grad()
            loss = summed_loss(model, batch)
            (loss / len(batch.src)).backward()
            if settings.clip is not None:
                nn.utils.clip_grad_norm_(parameters, settings.clip, foreach=True)
            optimizer.step()
            total += loss.item()
            done += 1
            advance()
        yield total / tokens


def count_updates(data: Batch, settings: Train, epochs: int) -> int:
    return epochs * math.ceil(len(data.src) / settings.batch_size)


@torch.no_grad()
def mean_loss(model: nn.Module, data: Batch) -> float:
    """Return the loss in nats per token, with dropout off."""
    model.eval()
    total = sum(summed_loss(model, batch).item() for batch in batches(data, SCORING_BATCH, device_of(model)))
    return total / int((data.labels != PAD).sum())
