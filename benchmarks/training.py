"""`trace train` with the book's settings, against a plain training loop over the same model and data.

    python benchmarks/training.py fra.txt [--epochs 200] [--rounds 3]

The two take turns. Ours includes reading the pairs and saving every epoch; the plain loop is given ready tensors.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import torch
from torch import nn

from tracer.run.vocabulary import PAD
from tracer.scenario.loader import load_scenario
from tracer.scenario.schema import Scenario
from tracer.train.session import Session


def ours(scenario: Scenario) -> float:
    with tempfile.TemporaryDirectory() as folder:
        session = Session(scenario, Path(folder, "model.safetensors"))
        session.train(lambda: None, lambda epoch, loss: None)
    return session.losses[-1]


def plain(session: Session) -> float:
    model, data, settings = session.model.train(), session.data, session.settings
    optimizer = torch.optim.Adam(model.parameters(), lr=settings.lr)
    for _ in range(settings.epochs):
        total = 0.0
        for rows in torch.randperm(len(data.src)).split(settings.batch_size):
            src, valid_lens, tgt, labels = (tensor[rows] for tensor in data)
            optimizer.zero_grad()
            logits = model(src, tgt, valid_lens).flatten(0, 1)
            loss = nn.functional.cross_entropy(logits, labels.flatten(), ignore_index=PAD, reduction="sum")
            (loss / len(rows)).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            total += loss.item()
    return total / int((data.labels != PAD).sum())


def timed(work: Callable[[], float]) -> tuple[float, float, float]:
    wall, cpu = time.perf_counter(), time.process_time()
    loss = work()
    return time.perf_counter() - wall, time.process_time() - cpu, loss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pairs", type=Path, help="Tatoeba's fra.txt")
    parser.add_argument("--epochs", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    [scenario] = load_scenario("book-training", [f"train.pairs={options.pairs}", f"train.epochs={options.epochs}"])
    torch.optim.Adam(nn.Linear(1, 1).parameters())  # its first use imports much of torch
    sessions = (Session(scenario, Path(tempfile.gettempdir(), "unwritten.safetensors")) for _ in range(options.rounds))
    rounds = [(timed(partial(ours, scenario)), timed(partial(plain, session))) for session in sessions]
    for name, results in zip(("trace train", "plain loop"), zip(*rounds, strict=True), strict=True):
        wall, cpu, loss = map(median, zip(*results, strict=True))
        print(f"{name:12} {wall:6.1f} s  {cpu:6.1f} s of CPU  {loss:.3f} nats per token")
    wall, cpu = (median(a[clock] / b[clock] for a, b in rounds) for clock in (0, 1))
    print(f"{'ratio':12} {wall:6.2f}    {cpu:6.2f}")


if __name__ == "__main__":
    main()
