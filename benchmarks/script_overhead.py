"""What watching a script costs between its moments: its training loop, watched against bare, in one process."""

import statistics
import tempfile
from contextlib import ExitStack
from pathlib import Path

from tracer.script.loops import Loops
from tracer.script.session import run
from tracer.script.sources import open_file

SCRIPT = """
import time
import torch
from tracer.models import Transformer

model = Transformer(100, {width}, 2, 2 * {width}, {layers})
optimizer = torch.optim.Adam(model.parameters())
ids, marks = torch.randint(100, (8, 17)), []
for step in range({steps}):
    marks.append(time.perf_counter())
    loss = torch.nn.functional.cross_entropy(model(ids, ids[:, :-1]).mT, ids[:, 1:])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
seconds = (marks[-1] - marks[5]) / (len(marks) - 6)
"""
SIZES = {"width 8, 1+1 layers": (8, 1, 100), "width 128, 2+2 layers": (128, 2, 30)}
PAIRS = 9


def bare(path: Path) -> float:
    namespace: dict[str, float] = {}
    exec(compile(path.read_text(), path, "exec"), namespace)
    return namespace["seconds"]


def watched(path: Path) -> float:
    with ExitStack() as undo:
        loops = Loops()
        parts = open_file(path, [], loops, undo)
        run(path.name, parts, loops, 600, False, path.parent)
        return float(parts[0].namespace["seconds"])


if __name__ == "__main__":
    print("| model | one bare step | watched |\n|---|---|---|")
    for name, (width, layers, steps) in SIZES.items():
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "train.py")).write_text(SCRIPT.format(width=width, layers=layers, steps=steps))
            pairs = [(bare(path), watched(path)) for _ in range(PAIRS)]
        ratio = statistics.median(ours / plain for plain, ours in pairs)
        print(f"| {name} | {statistics.median(plain for plain, _ in pairs) * 1000:.0f} ms | {ratio:.2f}× |")
